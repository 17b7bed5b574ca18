package e2b

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var filesystemRoutes = []route{
	unary("filesystem.Filesystem/Stat", statEntry),
	unary("filesystem.Filesystem/ListDir", listEntries),
	unary("filesystem.Filesystem/MakeDir", makeDirectory),
	unary("filesystem.Filesystem/Move", moveEntry),
	unary("filesystem.Filesystem/Remove", removeEntry),
}

// metadataPrefix is that of the extended attributes which are a file's metadata, after their "user.".
const metadataPrefix = "e2b."

// user is empty for the template's.
func (c *call) user() string {
	name, _, _ := c.r.BasicAuth()
	return cmp.Or(c.r.URL.Query().Get("username"), name)
}

// fromHome turns ~ into a relative path, which starts at the user's home.
func fromHome(name string) string {
	if rest, atHome := strings.CutPrefix(name, "~"); atHome && (rest == "" || rest[0] == '/') {
		return "." + rest
	}
	return name
}

// locate reads a path as envd does. That runs as root, and so programs count on writing anywhere.
func (c *call) locate(name string) (control.Place, string) {
	place := control.Place{Sandbox: c.sandbox, User: c.user(), Dir: ".", Privileged: true, Detailed: true}
	if name == "" {
		place.Dir, name = "", "."
	}
	return place, fromHome(name)
}

func (c *call) stat(name string) (wire.FileInfo, error) {
	place, name := c.locate(name)
	return c.Control.StatFile(c.ctx, place, name)
}

func isDirectory(info wire.FileInfo) bool {
	return cmp.Or(info.Details.TargetType, info.Type) == wire.TypeDirectory
}

func isMissing(err error) bool { return errors.Is(err, errs.NotFound) && !isGone(err) }

type entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

// presentEntry gives a link the type and the mode of its target.
func presentEntry(info wire.FileInfo) *entry {
	details := info.Details
	shown := &entry{
		Name: path.Base(info.Path), Type: "FILE_TYPE_FILE", Path: path.Clean(info.Path), Size: info.SizeBytes,
		Mode: cmp.Or(details.TargetMode, info.Mode) & uint32(fs.ModePerm), Owner: details.Owner, Group: details.Group,
		ModifiedTime: time.Unix(0, info.ModifiedUnixNano).UTC(), Metadata: map[string]string{},
		IsSymlink: info.Type == wire.TypeSymlink, SymlinkTarget: cmp.Or(details.Target, info.Target),
	}
	if isDirectory(info) {
		shown.Type = "FILE_TYPE_DIRECTORY"
	} else if shown.IsSymlink && details.TargetType == "" {
		shown.Type = "FILE_TYPE_SYMLINK"
	}
	kind := map[string]fs.FileMode{wire.TypeDirectory: fs.ModeDir, wire.TypeSymlink: fs.ModeSymlink}[info.Type]
	shown.Permissions = (kind | fs.FileMode(info.Mode).Perm()).String()
	for name, value := range details.Attributes {
		if key, isMetadata := strings.CutPrefix(name, metadataPrefix); isMetadata {
			shown.Metadata[key] = value
		}
	}
	return shown
}

type pathRequest struct {
	Path string `json:"path"`
}

type entryReply struct {
	Entry *entry `json:"entry"`
}

func statEntry(c *call, r pathRequest) (entryReply, error) {
	info, err := c.stat(r.Path)
	return entryReply{presentEntry(info)}, err
}

type listRequest struct {
	pathRequest
	Depth uint16 `json:"depth"`
}

func listEntries(c *call, r listRequest) (map[string][]*entry, error) {
	place, name := c.locate(r.Path)
	found, truncated, err := c.Control.ListFiles(c.ctx, place, name, int(r.Depth))
	if truncated {
		return nil, errs.New(errs.TooLarge, "there are more than %d entries: list less deep, or run a command such as find", wire.MaxListed)
	}
	shown := []*entry{}
	for _, info := range found {
		shown = append(shown, presentEntry(info))
	}
	return map[string][]*entry{"entries": shown}, err
}

func makeDirectory(c *call, r pathRequest) (entryReply, error) {
	switch info, err := c.stat(r.Path); {
	case err == nil && isDirectory(info):
		return entryReply{}, errs.New(errs.Conflict, "%q exists already", info.Path).With("reason", string(wire.ReasonPathExists))
	case err == nil:
		return entryReply{}, errs.Field("path", "%q exists, and is not a directory", info.Path)
	case !isMissing(err):
		return entryReply{}, err
	}
	place, name := c.locate(r.Path)
	if err := c.Control.MakeDirectory(c.ctx, place, name, true); err != nil {
		return entryReply{}, err
	}
	return statEntry(c, r)
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

func moveEntry(c *call, r moveRequest) (entryReply, error) {
	if r.Source == "" || r.Destination == "" {
		return entryReply{}, errs.New(errs.Invalid, "a move needs a source and a destination")
	} else if _, err := c.stat(r.Source); err != nil {
		return entryReply{}, err
	}
	place, to := c.locate(r.Destination)
	err := c.Control.RenameFile(c.ctx, "", place, fromHome(r.Source), to)
	if isMissing(err) {
		if err = c.Control.MakeDirectory(c.ctx, place, path.Dir(to), true); err == nil {
			err = c.Control.RenameFile(c.ctx, "", place, fromHome(r.Source), to)
		}
	}
	if err != nil {
		return entryReply{}, err
	}
	return statEntry(c, pathRequest{r.Destination})
}

func removeEntry(c *call, r pathRequest) (empty, error) {
	place, name := c.locate(r.Path)
	if err := c.Control.RemoveFile(c.ctx, place, name, true); !isMissing(err) {
		return empty{}, err
	}
	return empty{}, nil
}
