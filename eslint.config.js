import js from '@eslint/js';
import stylistic from '@stylistic/eslint-plugin';
import globals from 'globals';

export default [
    { ignores: ['.*/', 'build/', 'dist/'] },
    js.configs.recommended,
    {
        plugins: { '@stylistic': stylistic },
        rules: {
            'curly': 'error',
            'eqeqeq': 'error',
            'no-eval': 'error',
            'no-var': 'error',
            'object-shorthand': 'error',
            'prefer-const': 'error',
            '@stylistic/comma-dangle': ['error', 'always-multiline'],
            '@stylistic/eol-last': 'error',
            '@stylistic/indent': ['error', 4],
            '@stylistic/max-len': ['error', { code: 120 }],
            '@stylistic/no-trailing-spaces': 'error',
            '@stylistic/quotes': ['error', 'single', { avoidEscape: true }],
            '@stylistic/semi': 'error',
        },
    },
    { files: ['netron_plugin/static/*/**'], languageOptions: { globals: globals.browser } },
    // The plugin also runs in Netron's own tests, under Node.
    { files: ['netron_plugin/static/*.js'], languageOptions: { globals: globals['shared-node-browser'] } },
    { ignores: ['netron_plugin/**'], languageOptions: { globals: globals.node } },
];
