// Families of a graph's inputs or outputs, such as `past_key_values.N.key`, as blocks.

import { Block } from './block.js';
import { bounded } from './runs.js';

const MIN_FAMILY = 3;
// More than these would not fit side by side on a screen.
const MAX_ITEMS = 10;

/** The name with N for each number that differs between the members. */
const familyName = (members) => {
    const [first, ...others] = members.map(({ name }) => String(name).split(/(\d+)/));
    return first.map((part, i) => others.every((parts) => parts[i] === part) ? part : 'N').join('');
};

/** `ports` with each family as one block. `kind` is 'input' or 'output'. */
export const groupPorts = (ports, kind) => {
    const blockOf = (label, items, times) => {
        const id = `${kind}s:${label}`;
        return new Block({ id, kind, label, times, children: bounded(id, items, kind) });
    };
    const families = Map.groupBy(ports, ({ name }) => JSON.stringify(String(name).split(/\d+/)));
    const items = [...families.values()].flatMap((members) =>
        members.length < MIN_FAMILY ? members : blockOf(familyName(members), members, members.length));
    return items.length > MAX_ITEMS ? [blockOf(`${kind}s`, items, ports.length)] : items;
};
