// Package microvm is all that Firecracker and QEMU have in common: the machine's folder, its process, its console and
// its snapshots. A Driver adds what is particular to one VMM.
//
// The VMM runs in the machine's folder, in a network namespace of its own, and knows every file by a fixed relative
// name. Snapshots record those names and the order of the devices, so neither can change within a runtime.Format:
//
//	machine.json     the runtime.Description
//	vmm/             the VMM that the guest was booted with, and its firmware
//	root.img         the template's EROFS image, read-only     /dev/vda
//	disk.img         the machine's own ext4 disk               /dev/vdb
//	volume0-3.img    spare slots, each an empty placeholder    /dev/vdc to /dev/vdf
//	snapshot/        manifest.json, state and memory, while the machine is suspended
//	origin/          the snapshot that a live machine started from, whose memory it maps privately
//	run/             what lasts only as long as the process: sockets, the console, a snapshot in the making
//
// Files that never change are hard links, shared with other machines, so the last user's removal frees them.
package microvm
