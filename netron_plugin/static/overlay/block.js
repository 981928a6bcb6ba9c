// A group of nodes, or of a graph's inputs or outputs, that is drawn as one item until it is opened.

const DOMINANT_SHARE = 0.9;

export class Block {

    /**
     *   id        unique in the graph, and the same for the same scope after an edit
     *   kind      'scope', 'repeat' (equal scopes in a row), 'run' (consecutive items), 'input' or 'output'
     *   children  nodes or ports, and blocks
     *   name      the whole scope, where there is one
     *   times     how many alike things it stands for, if it does
     */
    constructor({ id, kind, label, children, name = label, times = null }) {
        Object.assign(this, { id, kind, label, children, name, times });
        this.size = totalSize(children);
    }

    get holdsPorts() {
        return this.kind === 'input' || this.kind === 'output';
    }

    /** The same blocks around other nodes. */
    map(replace) {
        const { id, kind, label, name, times } = this;
        const children = this.children.map((child) => child instanceof Block ? child.map(replace) : replace(child));
        return new Block({ id, kind, label, children, name, times });
    }

    /** The nodes or ports inside, at any depth. */
    members(found = []) {
        for (const child of this.children) {
            if (child instanceof Block) {
                child.members(found);
            } else {
                found.push(child);
            }
        }
        return found;
    }
}

export const totalSize = (items) => items.reduce((sum, item) => sum + (item instanceof Block ? item.size : 1), 0);

/** The scope that is nearly all of `block`, the one that is nearly all of that, and so on. */
export const dominantIn = (block) => block.children
    .filter((child) => child.kind === 'scope' && child.size > DOMINANT_SHARE * block.size)
    .flatMap((child) => [child, ...dominantIn(child)]);
