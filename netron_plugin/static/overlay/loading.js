// Opening PzkM files by their graph alone. Other formats take Netron's own way.

import { BinaryStream } from '../base.js';
import { PzkmError } from '../pzkm-error.js';
import { EXTENSIONS, SIGNATURE, isPzkm } from '../pzkm.js';
import { DATA_EXTENSIONS, modelAmong, watchExternalData } from './external-data.js';
import { need, wrap } from './hooks.js';
import { addResults, fetchResults } from './results.js';
import { BlobSource, HttpSource } from './sources.js';

const PLUGIN = './pzkm';

const meta = (name) => document.querySelector(`meta[name="${name}"]`)?.content;

/** A context for Netron whose stream is empty: the plugin reads from the stream's `source`. */
const contextOf = (host, identifier, source, results) => ({
    identifier,
    results,
    stream: Object.assign(new BinaryStream(new Uint8Array(0)), { source }),
    asset: (file) => host.asset(file),
    require: (id) => host.require(id),
    error: (error, fatal) => host.exception(error, fatal),
});

const DUMP_START = /^\s*\{\s*"(format_version|author|create_time|model_name|tensor_buffer)"\s*:/;

/** 'pzkm', 'dump' for PzkM as JSON, or null for a file that is left to Netron. */
const kindOf = async (name, source) => {
    const start = isPzkm(name, new Uint8Array(0)) ? null : await source.read(0, 256).catch(() => new Uint8Array(0));
    if (!start || isPzkm(name, start)) {
        return 'pzkm';
    }
    return DUMP_START.test(new TextDecoder().decode(start)) ? 'dump' : null;
};

const dumpError = (name) => new PzkmError(`${name}: This is a JSON dump, which the page cannot read by itself. ` +
    'Give it to `pzkm view`, or make a .pzkm file of it with `pzkm convert`.');

const registerFormat = (service) => {
    need(service, 'register', 'open');
    service.register(PLUGIN, EXTENSIONS, [], [SIGNATURE]);
    wrap(service, '_filter', (filter, context) => context.stream?.source ? [PLUGIN] : filter(context));
    wrap(service, 'open', async (open, context) => {
        const [model, results] = await Promise.all([open(context), context.results?.()]);
        if (results) {
            addResults(model, results);
        }
        if (model.format?.startsWith('ONNX')) {
            watchExternalData(model);
        }
        return model;
    });
    // This check refuses any file with certain words near its start, even in a name.
    wrap(service, '_openSignature', (check, context) => context.stream?.source ? null : check(context));
};

export const installLoading = (viewer) => {
    const { view } = viewer;
    const { host } = view;
    need(host, '_openContext', '_url', 'asset', 'require');
    registerFormat(view._modelFactoryService);

    const open = async (identifier, createSource, results) => {
        view.show('welcome spinner');
        const context = () => contextOf(host, identifier, createSource(), results);
        const status = await host._openContext(context());
        if (status === '') {
            viewer.opened(() => view._modelFactoryService.open(context()));
        }
        return status;
    };
    /** Open a file if it is ours, and otherwise let `fallBack` do so. */
    const openAny = async (name, createSource, fallBack) => {
        const kind = await kindOf(name, createSource());
        if (kind === 'dump') {
            return view.error(dumpError(name));
        }
        return kind ? open(name, createSource) : fallBack();
    };
    // Netron sets up its picker only if it starts without a model, so a model is opened once it has started.
    let [isStarting, requested] = [true, null];
    wrap(host, '_openModel', async (original, url, identifier, ...rest) => {
        const name = identifier || url.split('?')[0].split('/').pop();
        requested = () => openAny(name, () => new HttpSource(url), () => original(url, identifier, ...rest));
        return isStarting ? 'postponed' : requested();
    });
    wrap(host, '_open', async (original, first, files) => {
        const file = modelAmong(first, files);
        if (meta('pzkm-editor')) {
            await view.error(new Error('The editor works on the model that `pzkm view --edit` was given.'));
        } else {
            await openAny(file.name, () => new BlobSource(file), () => original(file, files));
        }
    });
    wrap(host, 'start', async (start) => {
        await start();
        isStarting = false;
        const picker = document.getElementById('open-file-dialog');
        if (picker.accept) {
            picker.accept += [...EXTENSIONS, ...DATA_EXTENSIONS].map((extension) => `, ${extension}`).join('');
        }
        await requested?.();
        if (meta('pzkm-model') && !view.model) {
            const results = meta('pzkm-results') && (() => fetchResults(host._url(meta('pzkm-results'))));
            await open(meta('pzkm-name'), () => new HttpSource(host._url(meta('pzkm-model'))), results);
        }
    });
};
