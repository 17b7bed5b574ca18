package apiv1

import "time"

// FileAccess says whose permissions apply to a call on files, and where its relative paths start.
type FileAccess struct {
	User string `json:"user,omitempty" doc:"NAME or UID, with an optional :GROUP. The default is the sandbox's."`
	Cwd  string `json:"cwd,omitempty" doc:"Where relative paths start. The default is a command's."`
}

// FileRequest names a file or a directory.
type FileRequest struct {
	Path string `json:"path"`
	FileAccess
}

// FileInfo describes a file.
type FileInfo struct {
	Path          string     `json:"path"`
	Name          string     `json:"name"`
	FileType      FileType   `json:"file_type"`
	SizeBytes     int64      `json:"size_bytes"`
	Mode          int        `json:"mode" doc:"The permission bits, with setuid, setgid and sticky: 420 is 0644."`
	ModifiedAt    *time.Time `json:"modified_at"`
	OwnerUID      uint32     `json:"owner_uid"`
	OwnerGID      uint32     `json:"owner_gid"`
	SymlinkTarget *string    `json:"symlink_target"`
	LinkCount     *uint32    `json:"link_count"`
}

// FileType is a file's kind.
type FileType string

// The types of file.
const (
	FileRegular   FileType = "file"
	FileDirectory FileType = "directory"
	FileSymlink   FileType = "symlink"
	FileOther     FileType = "other"
)

// Values lists the types.
func (FileType) Values() []FileType {
	return []FileType{FileRegular, FileDirectory, FileSymlink, FileOther}
}

// StatFileResponse describes a file, and a symbolic link rather than its target.
type StatFileResponse struct {
	Entry FileInfo `json:"entry"`
}

// ListFilesRequest asks what is in a directory.
type ListFilesRequest struct {
	Path  string `json:"path"`
	Depth int    `json:"depth,omitempty" doc:"How many levels to list. The default is 1."`
	FileAccess
}

// ListFilesResponse has entries by name, each directory before its content.
type ListFilesResponse struct {
	Entries   []FileInfo `json:"entries"`
	Truncated bool       `json:"truncated" doc:"There are more than the 10,000 entries, or 16 MiB, that a reply holds."`
}

// ReadFileRequest asks for a part of a file.
type ReadFileRequest struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset,omitempty"`
	Length *int   `json:"length" doc:"At most 16 MiB. It may go beyond the file's end."`
	FileAccess
}

// FileWrite replaces a file, or adds to its end.
type FileWrite struct {
	Path   string `json:"path"`
	Data   []byte `json:"data_base64"`
	Append bool   `json:"append,omitempty"`
	Mode   *int   `json:"mode,omitempty" doc:"By default a file keeps its mode, and a new one gets 420, which is 0644."`
}

// WriteFileRequest asks for one write.
type WriteFileRequest struct {
	FileWrite
	Parents bool `json:"parents,omitempty" doc:"Makes missing directories."`
	FileAccess
}

// WriteFileResponse says that all of a write, or an upload, took effect.
type WriteFileResponse struct {
	BytesWritten int64 `json:"bytes_written"`
}

// WriteFilesRequest asks for writes in order, up to the first that fails.
type WriteFilesRequest struct {
	Entries []FileWrite `json:"entries"`
	Parents bool        `json:"parents,omitempty" doc:"Makes missing directories."`
	FileAccess
}

// WriteFilesResponse says that all writes took effect.
type WriteFilesResponse struct {
	FilesWritten int `json:"files_written"`
}

// MakeDirectoryRequest asks for a directory.
type MakeDirectoryRequest struct {
	Path    string `json:"path"`
	Parents *bool  `json:"parents,omitempty" doc:"Makes missing directories above it, and accepts one that exists. The default is true."`
	FileAccess
}

// RemoveFileRequest asks to remove a file or a directory.
type RemoveFileRequest struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive,omitempty" doc:"Also removes what is in a directory."`
	FileAccess
}

// RenameFileRequest asks to move a file or a directory, in place of what is there.
type RenameFileRequest struct {
	OldPath string `json:"old_path"`
	NewPath string `json:"new_path"`
	FileAccess
}

// The headers that hutch adds to a download.
const (
	// HeaderFileMode has a file's permission bits, in octal.
	HeaderFileMode = "Hutch-File-Mode"
	// HeaderEstimatedLength has about the size of a tree's archive, in bytes.
	HeaderEstimatedLength = "Hutch-Estimated-Length"
)

// Some values of the detail "reason", for a path that is refused.
const (
	ReasonNotAFile         = "not_a_file" // it has the wrong type, such as a directory in place of a file
	ReasonPathNotFound     = "path_not_found"
	ReasonPermissionDenied = "permission_denied"
)

// UploadTreeResponse says that all of an archive was unpacked.
type UploadTreeResponse struct {
	EntriesWritten int   `json:"entries_written" doc:"Files, directories and links."`
	EntriesSkipped int   `json:"entries_skipped" doc:"Devices and FIFOs."`
	BytesWritten   int64 `json:"bytes_written"`
}

// WatchFilesRequest asks for the changes to a file, or to what is in a directory.
type WatchFilesRequest struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive,omitempty"`
	FileAccess
}

// EventFile is the type of a WatchEvent that reports a change.
const EventFile EventType = "file_event"

// WatchEvent is the data of one server-sent event of a watch: EventAttached, EventFile, EventResync, EventError or EventClosed.
type WatchEvent struct {
	Type EventType `json:"type"`

	Seq    uint64     `json:"seq,omitempty"`    // EventFile
	Path   string     `json:"path,omitempty"`   // EventFile
	Kind   ChangeKind `json:"kind,omitempty"`   // EventFile
	Reason string     `json:"reason,omitempty"` // EventResync, EventClosed

	*StreamError // EventError
}

// ChangeKind says what happened to a path.
type ChangeKind string

// The kinds of change.
const (
	ChangeCreated  ChangeKind = "created" // also by a move to the path
	ChangeModified ChangeKind = "modified"
	ChangeRemoved  ChangeKind = "removed"
	ChangeRenamed  ChangeKind = "renamed" // away from the path
	ChangeChmod    ChangeKind = "chmod"   // its mode, owner or times
	ChangeUnknown  ChangeKind = "unknown" // changes at or below the path were lost
)

// Values lists the kinds.
func (ChangeKind) Values() []ChangeKind {
	return []ChangeKind{ChangeCreated, ChangeModified, ChangeRemoved, ChangeRenamed, ChangeChmod, ChangeUnknown}
}

// TrackChangesRequest asks a sandbox to remember which files change.
type TrackChangesRequest struct {
	Roots              []string `json:"roots,omitempty" doc:"Directories. The default is cwd."`
	IncludeGlobs       []string `json:"include_globs,omitempty" doc:"Below a root, as in .gitignore. The default is everything."`
	ExcludeGlobs       []string `json:"exclude_globs,omitempty"`
	UseDefaultExcludes *bool    `json:"use_default_excludes,omitempty" doc:"Leaves out .git, node_modules, __pycache__, .venv and .cache. The default is true."`
	FileAccess
}

// ChangeTracking says whether changes are tracked.
type ChangeTracking struct {
	MonitoringEnabled bool       `json:"monitoring_enabled"`
	ObservedSince     *time.Time `json:"observed_since"`
}

// ModifiedFilesRequest asks for the tracked changes. Each limit that is given applies.
type ModifiedFilesRequest struct {
	WindowSeconds *int       `json:"window_seconds,omitempty"`
	Since         *time.Time `json:"since,omitempty"`
	Cursor        string     `json:"cursor,omitempty" doc:"An earlier reply's, for the changes after it."`
	FileAccess
}

// ModifiedFiles has the oldest change first.
type ModifiedFiles struct {
	Files []ModifiedFile `json:"files"`
	ChangeTracking
	RetainedSince *time.Time `json:"retained_since" doc:"No change after this has been forgotten."`
	Cursor        *string    `json:"cursor"`
	Overflowed    bool       `json:"overflowed" doc:"Some of the changes that were asked for may be missing."`
}

// ModifiedFile sums up the changes to a path since the tracking began.
type ModifiedFile struct {
	Path           string       `json:"path"`
	Root           string       `json:"root"`
	LastModifiedAt *time.Time   `json:"last_modified_at"`
	Kinds          []ChangeKind `json:"kinds"`
}
