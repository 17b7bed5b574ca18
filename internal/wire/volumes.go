package wire

import "strconv"

// OpMount mounts a guest's volumes, unless it has.
const OpMount Op = "mount"

// OpSetAccess is a call on files. It changes an owner or a mode, and follows a symbolic link.
const OpSetAccess Op = "set_access"

// VolumeFolder has all that is shown of a volume's file system, which leaves lost+found out.
const VolumeFolder = "files"

// Mount is for the volume in the slot with the same index.
type Mount struct {
	// Path is empty for a volume that is only to be mounted and unmounted, which replays its journal.
	Path     string `json:"path,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// OfferedVolume is where runsc mounts a slot's VolumeFolder for the agent.
func OfferedVolume(slot int) string { return "/volumes/" + strconv.Itoa(slot) }
