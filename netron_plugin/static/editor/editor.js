// The editor's entry point, which the page loads under `pzkm view --edit`.

import { keepKey, make } from '../overlay/dom.js';
import { viewer } from '../overlay/viewer.js';
import { installClickGuard } from './clicks.js';
import { isDirty, say } from './controls.js';
import { Dock, act } from './dock.js';
import { drafts } from './drafts.js';
import { marks } from './marks.js';
import { installNotice } from './notice.js';
import { session } from './session.js';
import { installSidebars } from './sidebars.js';

const installKeys = (dock) => {
    document.addEventListener('keydown', (event) => {
        const key = (event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase();
        // While something is being typed, undo belongs to the field.
        const typing = event.target.matches('.editor-field, .sidebar-find-query') && isDirty(event.target);
        if (key === 's') {
            event.preventDefault();
            if (!event.repeat) {
                dock.saving.save();
            }
        } else if ((key === 'z' || key === 'y') && !typing) {
            event.preventDefault();
            act(key === 'y' || event.shiftKey ? 'redo' : 'undo');
        }
    }, { capture: true });
    document.body.addEventListener('keydown', (event) => event.target.closest('.editor') && keepKey(event));
};

document.head.append(make('link', { rel: 'stylesheet', href: 'editor/editor.css' }));
installClickGuard();
installNotice();
try {
    await session.start();
    installSidebars();
    const dock = new Dock();
    document.body.prepend(dock.element);
    installKeys(dock);
    viewer.addEventListener('draw', () => marks.draw());
    session.addEventListener('failure', ({ detail }) => say('session', detail.message));
    window.addEventListener('focus', () => session.catchUp().catch(() => {}));
    window.addEventListener('beforeunload', (event) => {
        if (!session.leaving && (session.state.unsaved || drafts().length > 0)) {
            event.preventDefault();
        }
    });
} catch (error) {
    await viewer.ready;
    viewer.view.error(error);
}
