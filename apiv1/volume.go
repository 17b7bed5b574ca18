package apiv1

import "time"

// CreateVolumeRequest asks for an empty volume. Unknown keys are refused.
type CreateVolumeRequest struct {
	Name    string `json:"name" doc:"Up to 128 letters, digits, hyphens and underscores."`
	SizeMiB *int   `json:"size_mib,omitempty" doc:"The default is 1024. It includes the file system's own records."`
	Runtime string `json:"runtime,omitempty" doc:"A volume is for gvisor, or for both firecracker and qemu. The default is the server's."`
}

// Volume is storage that outlives sandboxes.
type Volume struct {
	ID        string         `json:"id"`
	Name      string         `json:"name"`
	SizeMiB   int            `json:"size_mib"`
	Runtime   string         `json:"runtime" doc:"The one that it was made for."`
	Holders   []VolumeHolder `json:"holders" doc:"One writer, or any readers."`
	CreatedAt time.Time      `json:"created_at"`
}

// VolumeHolder is a sandbox that has a volume, as it does until it is deleted.
type VolumeHolder struct {
	SandboxID *string `json:"sandbox_id" doc:"Null if the token may not see it."`
	ReadOnly  bool    `json:"read_only"`
}

// VolumeMount is a volume in a sandbox.
type VolumeMount struct {
	Name     string `json:"name" doc:"A request may give the ID instead."`
	Path     string `json:"path" doc:"Absolute. A missing directory is made, and what is in one is hidden."`
	ReadOnly bool   `json:"read_only" required:"false"`
}
