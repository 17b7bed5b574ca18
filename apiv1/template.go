package apiv1

import "time"

// Template is a name, and what it refers to.
type Template struct {
	Name      string            `json:"name"`
	Variants  []TemplateVariant `json:"variants" doc:"One for each tag, and for each digest that the tags have moved on from; newest first."`
	CreatedAt time.Time         `json:"created_at"`
	UpdatedAt time.Time         `json:"updated_at"`
}

// TemplateVariant is one immutable root file system, with its settings.
type TemplateVariant struct {
	Reference         string             `json:"reference" doc:"name:tag, or name@sha256:<hex> if it has no tag."`
	ContentHash       string             `json:"content_hash" doc:"The digest of its layers and settings, which is the same on any machine."`
	Arch              string             `json:"arch"`
	BuiltAt           time.Time          `json:"built_at" doc:"When this server last imported or built it."`
	ArtifactSizeBytes int64              `json:"artifact_size_bytes" doc:"Of its stored layers, which other templates may share."`
	HasBaseSnapshot   bool               `json:"has_base_snapshot"`
	Snapshots         []TemplateSnapshot `json:"snapshots" doc:"The boot snapshots that are cached."`
	Resources         Resources          `json:"resources" doc:"What a sandbox gets by default."`

	Layers []TemplateLayer `json:"layers" doc:"Lowest first."`
	Inputs []TemplateInput `json:"inputs" doc:"What it was made from, each time that it was made."`
	Config TemplateConfig  `json:"config"`
}

// TemplateSnapshot is a template, booted at one size.
type TemplateSnapshot struct {
	VCPU         int    `json:"vcpu"`
	MemoryMiB    int    `json:"memory_mib"`
	SnapshotHash string `json:"snapshot_hash"`
}

// TemplateLayer is one tar of files.
type TemplateLayer struct {
	Digest    string `json:"digest" doc:"Of the uncompressed tar."`
	SizeBytes int64  `json:"size_bytes" doc:"As stored."`
}

// TemplateInput is an image, an archive, or a part of a build.
type TemplateInput struct {
	Kind   string `json:"kind" doc:"image, image_config, archive, template, dockerfile or context."`
	Name   string `json:"name,omitempty"`
	Digest string `json:"digest"`
}

// TemplateConfig is a template's settings. Sandboxes act on the user, the workdir, the env and the startup.
type TemplateConfig struct {
	User    string            `json:"user,omitempty" doc:"The default is root."`
	WorkDir string            `json:"workdir,omitempty" doc:"The default is the user's home."`
	Env     map[string]string `json:"env,omitempty"`
	TemplateStartup

	Entrypoint   []string          `json:"entrypoint,omitempty"`
	Cmd          []string          `json:"cmd,omitempty"`
	Shell        []string          `json:"shell,omitempty"`
	Labels       map[string]string `json:"labels,omitempty"`
	ExposedPorts []string          `json:"exposed_ports,omitempty"`
	Volumes      []string          `json:"volumes,omitempty"`
	StopSignal   string            `json:"stop_signal,omitempty"`
	OnBuild      []string          `json:"on_build,omitempty"`
}

// TemplateStartup is what a template does at boot, before its snapshot is taken.
type TemplateStartup struct {
	Start        []string `json:"start,omitempty" doc:"An argv that runs at boot, and stays."`
	Ready        []string `json:"ready,omitempty" doc:"An argv that is repeated until it succeeds."`
	ReadyTimeout Duration `json:"ready_timeout,omitempty" doc:"A minute by default, and ten at most."`
}

// ImportTemplateRequest has the server pull an image.
type ImportTemplateRequest struct {
	Image         string               `json:"image" doc:"A registry's reference: [HOST/]NAME[:TAG][@sha256:<hex>]."`
	Credentials   *RegistryCredentials `json:"credentials,omitempty" doc:"For this pull alone. The default is the server's Docker credential files."`
	RequirePinned bool                 `json:"require_pinned,omitempty" doc:"Refuses an image that names no digest."`
	TemplateStartup
}

// RegistryCredentials are a name and a password, or one of the tokens.
type RegistryCredentials struct {
	Username      string `json:"username,omitempty"`
	Password      string `json:"password,omitempty"`
	IdentityToken string `json:"identity_token,omitempty"`
	RegistryToken string `json:"registry_token,omitempty"`
}

// UploadTemplateOptions go in the query, since the body is the archive.
type UploadTemplateOptions struct {
	// Source is recorded as the archive's name.
	Source string
	// Image selects one of several in the archive.
	Image string
	TemplateStartup
}

// TagTemplateRequest gives a template another name or tag.
type TagTemplateRequest struct {
	Source string `json:"source" doc:"name, name:tag or name@sha256:<hex>."`
}

// TemplateCleanup is what a removal freed.
type TemplateCleanup struct {
	Templates  int   `json:"templates"`
	Layers     int   `json:"layers"`
	FreedBytes int64 `json:"freed_bytes" doc:"Of layers and root images."`
	Deferred   bool  `json:"deferred" doc:"The data goes later: when the imports and builds under way have ended, or from a bucket at its hourly collection."`
}
