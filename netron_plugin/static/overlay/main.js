// The overlay's entry point: what turns a stock Netron page into pzkm's viewer.

import { ModelFactoryService, View } from '../view.js';
import { installBlocks } from './block-drawing.js';
import { installBreadcrumbs } from './breadcrumbs.js';
import { installBundlePanel } from './bundle-panel.js';
import { installEdges } from './edges.js';
import { installFind } from './find.js';
import { installHidden } from './hidden.js';
import { installHistogram } from './histogram.js';
import { need, wrap } from './hooks.js';
import { installLoading } from './loading.js';
import { installPictures } from './picture.js';
import { installResults } from './results.js';
import { installSaving } from './saving.js';
import { installSidebars } from './sidebars.js';
import { installTunnels } from './tunnels.js';
import { viewer } from './viewer.js';
import { installZoom } from './zoom.js';

/** Netron's own start-up looks up the location, asks for consent, sends telemetry, and locks after 180 days. */
const stayOffline = (host) => {
    need(host, '_environment');
    host._environment.packaged = false;
    wrap(host, 'view', (original, view) => {
        host._view = view;
    });
};

const install = async (view) => {
    stayOffline(view.host);
    await viewer.attach(view);
    installBlocks(viewer);
    installEdges();
    installTunnels(viewer);
    installZoom(viewer);
    installHidden(viewer);
    installBreadcrumbs(viewer);
    installFind(viewer);
    installSidebars(view);
    installSaving(view);
    installHistogram(view);
    installResults(viewer);
    installPictures(view);
    installBundlePanel(view);
    installLoading(viewer);
};

// Netron would fetch and compile several other formats now. They still load when they are needed.
wrap(ModelFactoryService.prototype, 'import', function () {
    this._host.asset('onnx-metadata.json').catch(() => {});
});

wrap(View.prototype, 'start', async function (start) {
    try {
        await install(this);
    } catch (error) {
        await this.host.message(error.message, true);
        return;
    }
    await start();
});
