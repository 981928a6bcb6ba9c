// Opening PzkM files by their graph alone. Other formats take Netron's own way.

import { BinaryStream } from '../base.js';
import { EXTENSIONS, SIGNATURE, isPzkm } from '../pzkm.js';
import { need, wrap } from './hooks.js';
import { BlobSource, HttpSource } from './sources.js';

const PLUGIN = './pzkm';

const meta = (name) => document.querySelector(`meta[name="${name}"]`)?.content;

/** A context for Netron whose stream is empty: the plugin reads from the stream's `source`. */
const contextOf = (host, identifier, source) => ({
    identifier,
    stream: Object.assign(new BinaryStream(new Uint8Array(0)), { source }),
    asset: (file) => host.asset(file),
    require: (id) => host.require(id),
    error: (error, fatal) => host.exception(error, fatal),
});

const holdsPzkm = async (name, source) =>
    isPzkm(name, new Uint8Array(0)) || isPzkm(name, await source.read(0, 8).catch(() => new Uint8Array(0)));

const registerFormat = (service) => {
    need(service, 'register', 'open');
    service.register(PLUGIN, EXTENSIONS, [], [SIGNATURE]);
    wrap(service, '_filter', (filter, context) => context.stream?.source ? [PLUGIN] : filter(context));
    // This check refuses any file with certain words near its start, even in a name.
    wrap(service, '_openSignature', (check, context) => context.stream?.source ? null : check(context));
};

export const installLoading = (viewer) => {
    const { view } = viewer;
    const { host } = view;
    need(host, '_openContext', '_url', 'asset', 'require');
    registerFormat(view._modelFactoryService);

    const open = async (identifier, createSource) => {
        view.show('welcome spinner');
        const context = () => contextOf(host, identifier, createSource());
        const status = await host._openContext(context());
        if (status === '') {
            viewer.opened(() => view._modelFactoryService.open(context()));
        }
        return status;
    };
    wrap(host, '_openModel', async (original, url, identifier, ...rest) => {
        const name = identifier || url.split('?')[0].split('/').pop();
        const ours = await holdsPzkm(name, new HttpSource(url));
        return ours ? open(name, () => new HttpSource(url)) : original(url, identifier, ...rest);
    });
    wrap(host, '_open', async (original, file, ...rest) => {
        if (meta('pzkm-editor')) {
            await view.error(new Error('The editor works on the model that `pzkm view --edit` was given.'));
        } else if (await holdsPzkm(file.name, new BlobSource(file))) {
            await open(file.name, () => new BlobSource(file));
        } else {
            await original(file, ...rest);
        }
    });
    // Netron sets up its picker only if it starts without a model, so the page's own model is opened afterwards.
    wrap(host, 'start', async (start) => {
        await start();
        const picker = document.getElementById('open-file-dialog');
        if (picker.accept) {
            picker.accept += EXTENSIONS.map((extension) => `, ${extension}`).join('');
        }
        if (meta('pzkm-model') && !view.model) {
            await open(meta('pzkm-name'), () => new HttpSource(host._url(meta('pzkm-model'))));
        }
    });
};
