// The types of the files in web/vendor, from the packages that they are copies of.

export { FitAddon } from '@xterm/addon-fit'
export { Terminal } from '@xterm/xterm'
