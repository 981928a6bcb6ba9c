// The path of the open blocks at the user's place, above the drawing, and Close all.

import { make, viewport } from './dom.js';
import { wrap } from './hooks.js';
import { nestedDrawings } from './subgraphs.js';

const holds = (outer, inner) => outer.left <= inner.left + 1 && outer.top <= inner.top + 1 &&
    outer.right >= inner.right - 1 && outer.bottom >= inner.bottom - 1;

const distance = (one, other) => Math.hypot(
    Math.max(0, one.left - other.right, other.left - one.right),
    Math.max(0, one.top - other.bottom, other.top - one.bottom));

class Breadcrumbs {

    constructor(viewer) {
        this._viewer = viewer;
        /** The open blocks, outer ones first. */
        this._frames = [];
        this._path = [];
        /** The element that was last selected or opened. While it is on the screen, it is the user's place. */
        this._subject = null;
        this._list = make('ol');
        const closeAll = make('button', { onclick: () => viewer.closeBlocks(this._frames) }, 'Close all');
        this.element = make('nav', { id: 'breadcrumbs', 'aria-label': 'Open blocks', hidden: true },
            this._list, closeAll);
    }

    /** Take the frames of a new drawing. */
    renew() {
        const known = new Set(this._frames.map(({ block }) => block.id));
        this._frames = nestedDrawings(this._viewer.view.target).flatMap(({ frames }) => [...frames.values()]);
        this.follow(this._frames.findLast(({ block }) => !known.has(block.id))?.element);
    }

    follow(subject) {
        this._subject = subject ?? this._subject;
        this.update();
    }

    /** The frames around the subject, or else around whatever is nearest to the middle of the screen. */
    _pathOn(screen) {
        const boxes = new Map(this._frames.map((frame) => [frame, frame.element.getBoundingClientRect()]));
        let place = this._subject?.isConnected && this._subject.getBoundingClientRect();
        if (!place || distance(place, screen) > 0) {
            const middle = new DOMRect(screen.x + screen.width / 2, screen.y + screen.height / 2);
            place = [...boxes.values()].filter((box) => distance(box, screen) === 0)
                .reduce((best, box) => best && distance(best, middle) < distance(box, middle) ? best : box, null);
        }
        return this._frames.filter((frame) => place && holds(boxes.get(frame), place));
    }

    update() {
        this.element.hidden = this._frames.length === 0;
        if (this.element.hidden) {
            return;
        }
        const screen = viewport().getBoundingClientRect();
        this.element.style.setProperty('--left', `${screen.left}px`);
        this.element.style.setProperty('--width', `${viewport().clientWidth}px`);
        const path = this._pathOn(screen);
        // Rebuilding the same path would take a button away from under a click.
        if (path.length !== this._path.length || path.some((frame, i) => frame !== this._path[i])) {
            this._path = path;
            this._list.replaceChildren(...path.map((frame) => make('li', {}, this._button(frame))));
        }
    }

    _button(frame) {
        const { label, name } = frame.block;
        const onclick = () => {
            this._viewer.scrollTo(frame.heading.element);
            frame.heading.element.focus({ preventScroll: true });
            this.follow(frame.element);
        };
        return make('button', { title: `Go to the start of ${name}`, onclick }, label);
    }
}

export const installBreadcrumbs = (viewer) => {
    const breadcrumbs = new Breadcrumbs(viewer);
    const container = viewport();
    container.after(breadcrumbs.element);
    viewer.addEventListener('draw', () => breadcrumbs.renew());
    viewer.addEventListener('jump', ({ detail }) => breadcrumbs.follow(detail));
    container.addEventListener('scroll', () => breadcrumbs.update(), { passive: true });
    new ResizeObserver(() => breadcrumbs.update()).observe(container);
    wrap(viewer.Drawing.prototype, 'select', (select, ...args) => {
        const elements = select(...args);
        breadcrumbs.follow(elements?.[0]);
        return elements;
    });
};
