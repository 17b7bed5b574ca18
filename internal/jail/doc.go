// Package jail confines the processes that run a guest, for the day when the guest breaks into one of them.
//
// A Cell is what one run of a machine takes from the host: a user that no other has, and a cgroup. It is recorded in a folder
// of the machine's before it is made, so Clear frees it whenever its maker died. Cell.Start runs a VMM in it; runsc builds its
// own walls, and takes only the cell. Cell.Inspect reads back from /proc what holds.
//
// There is no helper program. A thread of this one takes on the namespaces, the root and the cgroup, starts the VMM, and ends.
package jail
