package qemu

import (
	"fmt"
	"strconv"

	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/runtime/microvm"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

// firstSlot is the one that the guest finds first; it counts down from there. Slots 0 and 2 are of no use, since QEMU
// joins those pins on the second I/O APIC as it must on the first.
const firstSlot = 23

// IncomingArguments follow Arguments, to load the state from descriptor 5.
var IncomingArguments = []string{
	"-incoming", "fd:5",
	"-global", "migration.send-configuration=off", // a saved state has no such section
	"-global", "migration.x-events=on",
}

// jailedArguments follow Arguments, with the tap device as that descriptor. The console cannot be stdio, whose input is the memory.
func jailedArguments(tap int) []string {
	return []string{"-chardev", "file,id=console,path=" + microvm.ConsoleFile, "-netdev", fmt.Sprint("tap,id=net,fd=", tap)}
}

// Arguments describes a machine that starts paused, with listening sockets for its monitor and its agent as
// descriptors 3 and 4. The caller adds the chardev "console" and the netdev "net". A snapshot loads only into the devices that
// it was saved from.
//
// To give back a page that the guest has freed, QEMU punches a hole in the memory file, and then drops its own copy. The jail
// skips the first step. A caller without a jail must not give it a file that is still needed.
func (d *Driver) Arguments(size runtime.Size, limits runtime.Limits, drives []microvm.Drive, memoryFile string) []string {
	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-S", "-L", microvm.VMMFolder,
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-machine", "microvm,acpi=on,pit=on,pic=on,rtc=on,ioapic2=on,pcie=off,usb=off,suppress-vmdesc=on,memory-backend=ram",
		"-smp", strconv.Itoa(size.VCPU),
		"-m", strconv.Itoa(size.MemoryMiB),
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%dM,mem-path=%s,share=off", size.MemoryMiB, memoryFile),
		"-global", "virtio-mmio.force-legacy=false",
		"-serial", "chardev:console",
		"-chardev", "socket,id=monitor,fd=3,server=on,wait=off", "-mon", "chardev=monitor,mode=control",
		"-chardev", "socket,id=agent,fd=4,server=on,wait=off",
	}
	args = append(args, d.processorArguments()...)
	// A guest that is told of its restore announces its address, which nobody needs and which delays its first command.
	devices := []string{"virtio-serial-device,max_ports=2", "virtio-net-device,netdev=net,guest_announce=off,mac=" + wire.GuestMAC}
	for _, drive := range drives {
		// By default QEMU would pause the guest, unseen, when the host's disk is full.
		options := fmt.Sprintf("if=none,format=raw,id=%s,file=%s,file.locking=off,werror=report", drive.ID, drive.File)
		if drive.ReadOnly {
			options += ",readonly=on"
		} else {
			options += ",discard=unmap"
		}
		if limits.DiskBytesPerSecond != 0 || limits.DiskOpsPerSecond != 0 {
			options += fmt.Sprintf(",throttling.group=drives,throttling.bps-total=%d,throttling.iops-total=%d",
				limits.DiskBytesPerSecond, limits.DiskOpsPerSecond)
		}
		args = append(args, "-drive", options)
		devices = append(devices, "virtio-blk-device,num-queues=1,drive="+drive.ID)
	}
	// A dropped page reads as the file's again, so the guest must not be promised zeros. The balloon comes last, since a snapshot
	// that was made without one loads only if the other devices keep their slots.
	devices = append(devices, "virtio-balloon-device,free-page-reporting=on,page-poison=off")
	for i, device := range devices {
		args = append(args, "-device", fmt.Sprintf("%s,bus=virtio-mmio-bus.%d", device, firstSlot-i))
	}
	return append(args, "-device", "virtserialport,nr=1,chardev=agent")
}

func (d *Driver) processorArguments() []string {
	if !d.Emulated {
		return []string{"-accel", "kvm", "-cpu", "host,vmx=off,svm=off"}
	}
	// Five levels of page tables make every emulated TLB miss dearer.
	model := "max,svm=off,la57=off"
	if d.Nested {
		model = "max,vendor=AuthenticAMD,la57=off"
	}
	return []string{"-accel", fmt.Sprint("tcg,tb-size=", runtime.TranslationCacheMiB+d.extraCacheMiB()), "-cpu", model}
}

// extraCacheMiB is for the code of a guest's own guests, which fills the usual cache every minute.
func (d *Driver) extraCacheMiB() int {
	if d.Nested {
		return 768
	}
	return 0
}

// FixedArguments implements microvm.Driver. It leaves out the counter's rate, which no two measurements agree on.
func (d *Driver) FixedArguments() []string {
	return append(d.Arguments(runtime.Size{}, runtime.Limits{}, microvm.Drives(), microvm.MemoryFile), d.kernelArgs(func() int64 { return 0 })...)
}

func (d *Driver) kernelArgs(tscKilohertz func() int64) []string {
	args := []string{"reboot=t", "pci=off", "i8042.nokbd", "i8042.noaux"}
	if d.Emulated {
		// An emulated guest reads the host's counter, and may hang while it tries to time that.
		args = append(args, fmt.Sprintf("tsc_early_khz=%d", tscKilohertz()), "tsc=reliable", "no_timer_check")
	}
	return args
}
