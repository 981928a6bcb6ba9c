// The notice over the graph, for when the page no longer stands for the server's model, or that for its file.

import { make } from '../overlay/dom.js';
import { button, explained, line, note, say } from './controls.js';
import { exportButton } from './saving.js';
import { session } from './session.js';

const action = (text, work) => button(text, () => explained('notice', work));

const reopen = async (skip) => {
    const { skipped } = await session.act('reopen', { skip });
    if (!document.getElementById('editor-dock')) { // the model could not be drawn
        session.reloadPage();
    }
    if (skipped.length > 0) {
        say('session', `These edits did not fit the new file, and were left out: ${skipped.join('; ')}.`, 'warning');
    }
};

const reopenButtons = (edits) => {
    const rest = Object.assign(action('Apply those that fit', () => reopen(true)), { hidden: true });
    const all = action(edits ? 'Apply my edits to the new file' : 'Open the new file', () => reopen(false)
        .catch((error) => {
            rest.hidden = !edits;
            throw error;
        }));
    return [all, rest];
};

/** Returns the notice's text and a function that makes its buttons, or null if all is well. */
const trouble = () => {
    const { connection, drawingError, changedFile, state } = session;
    const count = state?.steps.length ?? 0;
    const edits = count === 1 ? 'the edit' : `the ${count} edits`;
    const keep = () => count > 0 && exportButton('Export the list');
    const retry = () => action('Try again', () => session.reconnect());
    if (connection.status === 'lost') {
        return ['The server does not answer. Is `pzkm view` still running?', () => [retry(), keep()]];
    }
    if (connection.status === 'restarted' && count === 0) {
        return ['The editor has been started again.', () => action('Reload', () => session.reloadPage())];
    }
    if (connection.status === 'restarted') {
        return [`The editor has been started again. This page still has ${edits} from before.`, () => [
            action('Apply again', () => session.handOver()), keep(), action('Discard', () => session.reloadPage()),
        ]];
    }
    if (changedFile) {
        const text = `${changedFile} has changed on disk since it was opened, so this model cannot be saved.`;
        return [text, () => [reopenButtons(count > 0), keep()]];
    }
    return drawingError ? [`The drawing is out of date. ${drawingError}`, retry] : null;
};

export const installNotice = () => {
    const element = make('div', { id: 'editor-notice', className: 'editor', role: 'alert' });
    document.body.append(element);
    let shown = null;
    const update = () => {
        const [text, buttons] = trouble() ?? [];
        const key = text && `${text} ${session.state?.steps.length}`;
        if (key !== shown) {
            shown = key;
            element.replaceChildren(...text ? [make('p', {}, text), line(buttons()), note('notice')] : []);
        }
        // A click on a drawing that is not the server's model would open another node than the one clicked.
        const misleading = Boolean(session.drawingError) || session.connection.status === 'restarted';
        for (const id of ['target', 'sidebar']) {
            document.getElementById(id).inert = misleading;
        }
    };
    session.addEventListener('trouble', update);
};
