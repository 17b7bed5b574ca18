// Package microvm is all that Firecracker and QEMU have in common: the machine's folder, its process, its console and
// its snapshots. A Driver adds what is particular to one VMM.
//
// The VMM runs in a jail, whose root shows it single files of the machine's folder, under the same relative
// names. Snapshots record those names and the order of the devices, so neither can change within a runtime.Format:
//
//	machine.json     the runtime.Description
//	limits.json      its runtime.Limits, if it has any
//	vmm/             the VMM that the guest was booted with, and its firmware
//	root.img         the template's EROFS image, read-only     /dev/vda
//	disk.img         the machine's own ext4 disk               /dev/vdb
//	volume0-3.img    placeholders, or in the jail the volumes  /dev/vdc to /dev/vdf
//	snapshot/        manifest.json, state and memory, while the machine is suspended
//	                 A diff has changes, a patch over the memory in base. Its memory is a cache, made when it is first used.
//	origin/          the snapshot that a live machine started from, whose memory it maps privately
//	run/             what lasts only as long as the process: its jail's record, sockets, the console, a snapshot in the making
//
// Files that never change are hard links, shared with other machines, so the last user's removal frees them.
package microvm
