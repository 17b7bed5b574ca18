// Package gvisor runs sandboxes on gVisor's application kernel, which needs no KVM.
//
// runsc runs in the machine's folder, in a network namespace and a jail.Cell of its own:
//
//	machine.json     the runtime.Description
//	limits.json      its runtime.Limits, if it has any
//	volumes.json     its runtime.Volumes, if it has any
//	vmm/             the hutch-runsc and the agent that the guest was booted with
//	root.img         the template's EROFS image, read-only
//	files            the guest's own files, while the machine is stopped or suspended
//	snapshot/        manifest.json and runsc's checkpoint, while the machine is suspended
//	run/             what lasts only as long as the processes: runsc's bundle and state, the FIFOs, the live disk
//
// gVisor has no block devices. A live guest's disk is a tmpfs whose pages are in a host file, and whose names are in the
// kernel's memory. The agent therefore sends its content at a stop or a suspend, and reads that back at a boot. The host
// stores those bytes without looking at them. A machine that ends in any other way loses its files.
package gvisor
