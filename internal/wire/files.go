package wire

// The calls on files. Each names its path in Request.File, and may send a heartbeat at any point.
const (
	OpStat     Op = "stat"
	OpList     Op = "list" // then data from the guest: a line of JSON for each FileInfo
	OpPut      Op = "put"  // then data from the host, and a second Reply
	OpGet      Op = "get"  // then data from the guest: exactly the Span of the size in the Reply
	OpMkdir    Op = "mkdir"
	OpRemove   Op = "remove"
	OpRename   Op = "rename"
	OpPutTree  Op = "put_tree" // then a tar archive from the host, and a second Reply
	OpGetTree  Op = "get_tree" // then a tar archive from the guest
	OpWatch    Op = "watch"    // then data from the guest: a line of JSON for each FileEvent
	OpMark     Op = "mark"     // has a named watch send what it has seen, and then a FileMark
	OpTrack    Op = "track"
	OpUntrack  Op = "untrack"
	OpModified Op = "modified" // then data from the guest: a line of JSON for each Modification
)

// The reasons that only calls on files give.
const (
	ReasonPathExists     Reason = "path_exists"
	ReasonNotEmpty       Reason = "directory_not_empty"
	ReasonBadPath        Reason = "bad_path"
	ReasonBadArchive     Reason = "bad_archive"
	ReasonFileChanged    Reason = "file_changed"
	ReasonTooManyWatches Reason = "too_many_watches"
)

// MaxListed bounds the entries of a listing, and the paths that are remembered as modified. OpList sends one more, if
// there is one, to show that it left some out.
const MaxListed = 10_000

// FilesRequest qualifies a call on files.
type FilesRequest struct {
	// Once names a change. The agent makes no change whose name it has seen succeed in the last minute.
	Once string `json:"once,omitempty"`

	Depth     int    `json:"depth,omitempty"`      // OpList
	Span      Span   `json:"span,omitzero"`        // OpGet
	Append    bool   `json:"append,omitempty"`     // OpPut
	Mode      *int   `json:"mode,omitempty"`       // OpPut; without it a file keeps its mode, and a new one gets 0644
	Parents   bool   `json:"parents,omitempty"`    // OpPut, OpMkdir
	Recursive bool   `json:"recursive,omitempty"`  // OpRemove, OpWatch
	NewPath   string `json:"new_path,omitempty"`   // OpRename
	WatchName string `json:"watch_name,omitempty"` // OpWatch, OpMark
	// Attributes are the extended ones that OpPut gives the file, named without their "user.".
	Attributes map[string]string `json:"attributes,omitempty"`

	// UID and GID, like Mode, are for OpSetAccess.
	UID *int `json:"uid,omitempty"`
	GID *int `json:"gid,omitempty"`

	Tracking      Tracking `json:"tracking,omitzero"`         // OpTrack
	SinceUnixNano int64    `json:"since_unix_nano,omitempty"` // OpModified
	After         Cursor   `json:"after,omitzero"`            // OpModified
}

// FilesReply answers one.
type FilesReply struct {
	Entry FileInfo `json:"entry,omitzero"` // OpStat, OpGet
	// Bytes is about the size of OpGetTree's archive, and exactly that of the files which OpPutTree wrote.
	Bytes int64 `json:"bytes,omitempty"`
	// Entries and Skipped count what OpPutTree made, and what it left out.
	Entries int `json:"entries,omitempty"`
	Skipped int `json:"skipped,omitempty"`

	Tracker TrackerState `json:"tracker,omitzero"` // OpTrack, OpUntrack, OpModified
}

// Span is a part of a file. The zero value is all of it.
type Span struct {
	// Offset counts from the end if it is negative.
	Offset int64  `json:"offset,omitempty"`
	Length *int64 `json:"length,omitempty"`
}

// Within returns what a file of that size has of the span.
func (s Span) Within(size int64) (offset, length int64) {
	if offset = min(s.Offset, size); offset < 0 {
		offset = max(size+offset, 0)
	}
	if length = size - offset; s.Length != nil {
		length = min(length, max(*s.Length, 0))
	}
	return offset, length
}

// The types of file.
const (
	TypeFile      = "file"
	TypeDirectory = "directory"
	TypeSymlink   = "symlink"
	TypeOther     = "other"
)

// FileInfo describes a file.
type FileInfo struct {
	Path      string `json:"path"`
	Type      string `json:"type"`
	SizeBytes int64  `json:"size_bytes"`
	// Mode has the permission, setuid, setgid and sticky bits.
	Mode             uint32 `json:"mode"`
	ModifiedUnixNano int64  `json:"modified_unix_nano"`
	UID              uint32 `json:"uid"`
	GID              uint32 `json:"gid"`
	Links            uint32 `json:"links"`
	Target           string `json:"target,omitempty"`

	Details FileDetails `json:"details,omitzero"`
}

// MaxDetailBytes bounds the text in FileDetails, but for its Target.
const MaxDetailBytes = 8 << 10

// FileDetails take more work to find out.
type FileDetails struct {
	Owner      string            `json:"owner,omitempty"`
	Group      string            `json:"group,omitempty"`
	Attributes map[string]string `json:"attributes,omitempty"`
	// These two are given only in a volume.
	AccessedUnixNano int64 `json:"accessed_unix_nano,omitempty"`
	ChangedUnixNano  int64 `json:"changed_unix_nano,omitempty"`
	// Target is where a link ends, if that exists.
	Target     string `json:"target,omitempty"`
	TargetType string `json:"target_type,omitempty"`
	TargetMode uint32 `json:"target_mode,omitempty"`
}

// The kinds of FileEvent.
const (
	FileCreated  = "created"
	FileModified = "modified"
	FileRemoved  = "removed"
	FileRenamed  = "renamed"
	FileChmod    = "chmod"
	// FileUnknown says that events were lost at or below the path.
	FileUnknown = "unknown"
	// FileMark is no change, but the answer to an OpMark.
	FileMark = "mark"
)

// FileEvent is one change to a path.
type FileEvent struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}

// Tracking says which changes to remember.
type Tracking struct {
	Roots   []string `json:"roots,omitempty"`
	Include []string `json:"include,omitempty"`
	Exclude []string `json:"exclude,omitempty"`
}

// Cursor is a point in the changes that one OpTrack has led to.
type Cursor struct {
	// ObservedUnixNano is when the tracking began, and 0 if there is none.
	ObservedUnixNano int64  `json:"observed_unix_nano"`
	Seq              uint64 `json:"seq"`
}

// TrackerState is how far changes are known.
type TrackerState struct {
	Cursor
	// RetainedUnixNano is the time of the last change that was lost, or else ObservedUnixNano.
	RetainedUnixNano int64 `json:"retained_unix_nano"`
	// Overflowed says that some of the changes that were asked for are lost.
	Overflowed bool `json:"overflowed,omitempty"`
}

// Modification sums up the changes to a path.
type Modification struct {
	Path         string   `json:"path"`
	Root         string   `json:"root"`
	LastUnixNano int64    `json:"last_unix_nano"`
	Kinds        []string `json:"kinds"`
}
