import js from '@eslint/js'
import globals from 'globals'
import typescript from 'typescript-eslint'

export default [
  { ignores: ['web/vendor', 'api.gen.ts'] },
  js.configs.recommended,
  ...typescript.configs.recommended.map(config => ({ ...config, files: ['*.ts'] })),
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: 'error' } },
  { files: ['test/**'], languageOptions: { globals: globals.node } },
]
