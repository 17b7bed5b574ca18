package e2b

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

var volumeContentRoutes = []route{
	withVolumeToken(http.MethodGet, "path", func(c contentCall) error { return c.replyEntry(http.StatusOK) }),
	withVolumeToken(http.MethodPatch, "path", updateContent),
	withVolumeToken(http.MethodDelete, "path", removeContent),
	withVolumeToken(http.MethodGet, "dir", listContent),
	withVolumeToken(http.MethodPost, "dir", makeContentDirectory),
	withVolumeToken(http.MethodGet, "file", downloadContent),
	withVolumeToken(http.MethodPut, "file", uploadContent),
}

// contentCall is a call on one path in a volume.
type contentCall struct {
	*call
	place control.Place
	path  string
	query url.Values
}

func withVolumeToken(method, resource string, serve func(contentCall) error) route {
	return route{method + " /volumecontent/{volume}/" + resource, onVolume(func(c *call, id string) (err error) {
		ctx, leave, err := c.Control.EnterByVolumePass(c.ctx, id, strings.TrimPrefix(c.r.Header.Get("Authorization"), "Bearer "))
		if err != nil {
			return err
		}
		defer func() { leave(err) }()
		scope, wrongKind := apiv1.ScopeVolumesWrite, http.StatusConflict
		if method == http.MethodGet {
			scope, wrongKind = apiv1.ScopeVolumesRead, http.StatusNotFound
		}
		// URL.Query would drop a pair that it cannot read, such as a mode.
		query, malformed := url.ParseQuery(c.r.URL.RawQuery)
		if err := c.Control.Permit(ctx, scope); err != nil {
			return err
		} else if malformed != nil || query.Get("path") == "" {
			return errs.Field("path", "is required, in a query whose values are percent-encoded")
		}
		c.ctx = ctx
		err = serve(contentCall{c, control.Place{Volume: id, Detailed: true}, path.Clean("/" + query.Get("path")), query})
		if err != nil && errs.From(err).Detail("reason") == string(wire.ReasonNotAFile) {
			return withStatus(wrongKind, err)
		}
		return err
	})}
}

// number is nil if the query lacks it.
func (c contentCall) number(name string) (*int, error) {
	if !c.query.Has(name) {
		return nil, nil
	}
	n, err := strconv.Atoi(c.query.Get(name))
	if err != nil {
		return nil, errs.Field(name, "must be a whole number")
	}
	return &n, nil
}

// making returns what the query says of something new.
func (c contentCall) making() (access control.FileAccess, force bool, err error) {
	var uidErr, gidErr, modeErr error
	access.UID, uidErr = c.number("uid")
	access.GID, gidErr = c.number("gid")
	access.Mode, modeErr = c.number("mode")
	if force, err = strconv.ParseBool(cmp.Or(c.query.Get("force"), "false")); err != nil {
		err = errs.Field("force", "must be true or false")
	}
	return access, force, cmp.Or(err, uidErr, gidErr, modeErr, access.Check())
}

type contentEntry struct {
	Name     string    `json:"name"`
	Type     string    `json:"type"`
	Path     string    `json:"path"`
	Size     int64     `json:"size"`
	Mode     uint32    `json:"mode"`
	UID      uint32    `json:"uid"`
	GID      uint32    `json:"gid"`
	Accessed time.Time `json:"atime"`
	Modified time.Time `json:"mtime"`
	Changed  time.Time `json:"ctime"`
	Target   string    `json:"target,omitempty"`
}

func presentContent(info wire.FileInfo) contentEntry {
	at := func(nanoseconds int64) time.Time { return time.Unix(0, nanoseconds).UTC() }
	shown := contentEntry{
		Name: path.Base(info.Path), Type: info.Type, Path: info.Path, Size: info.SizeBytes, Mode: info.Mode, UID: info.UID, GID: info.GID,
		Accessed: at(info.Details.AccessedUnixNano), Modified: at(info.ModifiedUnixNano), Changed: at(info.Details.ChangedUnixNano), Target: info.Target,
	}
	if info.Type == wire.TypeOther {
		shown.Type = "unknown"
	}
	return shown
}

func (c contentCall) replyEntry(status int) error {
	info, err := c.Control.StatFile(c.ctx, c.place, c.path)
	if err != nil {
		return err
	}
	return c.reply(status, presentContent(info))
}

func (c contentCall) setAndReply(status int, access control.FileAccess) error {
	if access != (control.FileAccess{}) {
		if err := c.Control.SetFileAccess(c.ctx, c.place, c.path, access); err != nil {
			return err
		}
	}
	return c.replyEntry(status)
}

func updateContent(c contentCall) error {
	var asked struct {
		UID  *int `json:"uid"`
		GID  *int `json:"gid"`
		Mode *int `json:"mode"`
	}
	if err := c.decode(&asked); err != nil {
		return err
	}
	return c.setAndReply(http.StatusOK, control.FileAccess(asked))
}

func removeContent(c contentCall) error {
	return c.done(c.Control.RemoveFile(c.ctx, c.place, c.path, true))
}

func listContent(c contentCall) error {
	depth, err := c.number("depth")
	if err != nil {
		return err
	}
	entries, truncated, err := c.Control.ListFiles(c.ctx, c.place, c.path, *cmp.Or(depth, new(1)))
	if err != nil {
		return err
	} else if truncated {
		return errs.New(errs.Invalid, "the listing would have over %d entries: ask for less depth, or list it in a sandbox", len(entries))
	}
	return replyPage(c.call, entries, false, nil, presentContent)
}

func makeContentDirectory(c contentCall) error {
	access, force, err := c.making()
	if err != nil {
		return err
	} else if err := c.Control.MakeDirectory(c.ctx, c.place, c.path, force); err != nil {
		return err
	}
	return c.setAndReply(http.StatusCreated, access)
}

func downloadContent(c contentCall) (err error) {
	c.begun, err = front.SendFile(c.w, c.r, func(span wire.Span, send func(wire.FileInfo, io.Reader) error) error {
		return c.Control.Download(c.ctx, c.place, c.path, span, send)
	})
	if errors.Is(err, front.ErrOutsideFile) {
		return withStatus(http.StatusRequestedRangeNotSatisfiable, err)
	}
	return err
}

func uploadContent(c contentCall) error {
	access, force, err := c.making()
	if err != nil {
		return err
	} else if c.encoding() != "" {
		return errs.Field("Content-Encoding", "hutch supports none here")
	}
	if !force {
		if _, err := c.Control.StatFile(c.ctx, c.place, c.path); err == nil {
			return errs.New(errs.Conflict, "%q already exists: set force to replace it", c.path)
		} else if !errors.Is(err, errs.NotFound) {
			return err
		}
	}
	// The file has these from the start, so that it is never more open than was asked.
	var permissions *int
	if access.Mode != nil {
		permissions = new(*access.Mode & int(fs.ModePerm))
	}
	if err := c.Control.Upload(c.ctx, c.place, c.path, control.UploadOptions{Mode: permissions, Parents: force}, front.NewUpload(c.w, c.r)); err != nil {
		return err
	}
	return c.setAndReply(http.StatusCreated, access)
}
