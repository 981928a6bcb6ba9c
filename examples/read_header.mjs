// Prints a PzkM file's header and tensors through flatc's own bindings, with none of pzkm's code:
//
//     flatc --ts -o bindings schema/pzkm.fbs
//     npm install --no-save flatbuffers esbuild
//     npx esbuild bindings/pzk-model.ts --bundle --format=esm --outfile=bindings/pzk-model.mjs
//     node examples/read_header.mjs bindings/pzk-model.mjs model.pzkm

import { open } from 'node:fs/promises';
import { pathToFileURL } from 'node:url';
import { ByteBuffer } from 'flatbuffers';

const [bindings, path] = process.argv.slice(2);
const { PModel } = await import(pathToFileURL(bindings));

// Only the FlatBuffer is read, however large the weights are. A 2021 file is nothing else.
const file = await open(path);
const read = async (length) => (await file.read(Buffer.alloc(length), 0, length, 0)).buffer;
const header = await read(64);
const length = header.toString('latin1', 8, 12) === 'PZKH' ? header.readBigUInt64LE(24) : (await file.stat()).size;
const model = PModel.getRootAsPModel(new ByteBuffer(await read(Number(length))));
await file.close();

const time = model.createTime();
const created = Date.UTC(time.year(), time.month() - 1, time.day(), time.hour(), time.min(), time.sec());
console.log('author:', JSON.stringify(model.author()));
console.log('version:', JSON.stringify(model.version()));
console.log('name:', JSON.stringify(model.modelName()));
console.log('created:', new Date(created).toISOString());
console.log('input ids:', model.modelRuntimeInputIdArray().join(', '));
for (let i = 0; i < model.tensorBufferLength(); i++) {
    console.log(`tensor ${model.tensorBuffer(i).id()}:`, JSON.stringify(model.tensorBuffer(i).name()));
}
