// Generated from pzkm/_graph/modules.py by netron_plugin/templates/pzkm-scopes.js.j2. Do not edit.

export const TORCH_SCOPES = 'pkg.torch.onnx.name_scopes';
export const TORCH_NO_MODULE = '_empty_nn_module_stack_from_metadata_hook';
export const LIST_ITEM = /'[^']*'|"[^"]*"/g;
export const MAX_DEPTH = 12;
