package e2b

import (
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hutch-sandbox/hutch/internal/control"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/front"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	filesPath        = "/files"
	metadataHeader   = "X-Metadata-"
	maxUploadedFiles = 10_000
)

var envdRoutes = []route{
	withSignature("GET "+filesPath, "read", downloadFile),
	withSignature("POST "+filesPath, "write", uploadFiles),
	{"OPTIONS " + filesPath, allowPages},
	withAccess("GET /health", checkHealth),
}

// allowPages lets a page of any origin use a signed URL. A browser adds no credential that counts here.
func allowPages(c *call) error {
	c.w.Header().Set("Access-Control-Allow-Origin", "*")
	c.w.Header().Set("Access-Control-Allow-Headers", "Content-Type, Content-Encoding, Range")
	return c.done(nil)
}

// checkHealth is how the SDKs tell whether a sandbox runs. Like any traffic, it resumes one that is set to.
func checkHealth(c *call) error {
	sandbox, err := c.Control.Sandbox(c.ctx, c.sandbox)
	if err == nil && sandbox.State != store.Running {
		_, _, err = c.Control.Processes(c.ctx, c.sandbox, "", 1)
	}
	return c.done(err)
}

// withSignature is withAccess that also takes a signed URL. That is for one path, which no part of its body can change.
func withSignature(pattern, operation string, serve func(*call) error) route {
	return route{pattern, func(c *call) error {
		query := c.r.URL.Query()
		switch {
		case !query.Has("signature") && c.sandbox != "":
			return withAccess(pattern, serve).serve(c)
		case !query.Has("signature"):
			return errs.New(errs.Unauthorized, "this needs a signature")
		case strings.Contains(query.Get("username"), ":"):
			// A colon also parts what is signed, so some of a path could pass for the user.
			return errs.Field("username", "must have no colon in a signed URL")
		}
		c.w.Header().Set("Access-Control-Allow-Origin", "*")
		if query.Has("signature_expiration") {
			if expiry, _ := strconv.ParseInt(query.Get("signature_expiration"), 10, 64); expiry < time.Now().Unix() {
				return errs.New(errs.Unauthorized, "signature is already expired")
			}
		}
		c.r.Header.Del("Authorization") // it would name another user than the one that is signed
		accepts := func(pass string) bool {
			return equalSecrets(signatureOf(query, operation, pass), query.Get("signature"))
		}
		return c.serveByPass(control.AccessPass, accepts, serve)
	}}
}

func signatureOf(query url.Values, operation, pass string) string {
	parts := []string{query.Get("path"), operation, query.Get("username"), pass}
	if query.Has("signature_expiration") {
		parts = append(parts, query.Get("signature_expiration"))
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

func downloadFile(c *call) (err error) {
	place, name := c.locate(c.r.URL.Query().Get("path"))
	c.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	c.begun, err = front.SendFile(c.w, c.r, func(span wire.Span, send func(wire.FileInfo, io.Reader) error) error {
		return c.Control.Download(c.ctx, place, name, span, send)
	})
	if !c.begun {
		c.w.Header().Del("Content-Disposition")
	}
	if errors.Is(err, front.ErrOutsideFile) {
		return withStatus(http.StatusRequestedRangeNotSatisfiable, err)
	}
	return err
}

type written struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// uploadPart is some of an upload, or what that unpacks to. It is guest.Interruptible.
type uploadPart struct {
	content io.Reader
	whole   *front.Upload
}

func (p uploadPart) Read(into []byte) (int, error) {
	n, err := p.content.Read(into)
	if err != nil && err != io.EOF { //nolint:errorlint // a multipart reader wraps the end that comes too soon
		err = malformedUpload(err)
	}
	return n, err
}

func (p uploadPart) Interrupt() { p.whole.Interrupt() }

func malformedUpload(err error) error {
	return errs.New(errs.Invalid, "the upload is malformed, or did not arrive whole: %.200v", err)
}

func uploadFiles(c *call) (err error) {
	upload := front.NewUpload(c.w, c.r)
	body := io.Reader(upload)
	if c.encoding() == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return malformedUpload(err)
		}
	} else if c.encoding() != "" {
		return errs.Field("Content-Encoding", "hutch supports only gzip")
	}
	given := c.r.URL.Query().Get("path")
	media, parameters, _ := mime.ParseMediaType(c.r.Header.Get("Content-Type"))
	if !strings.HasPrefix(media, "multipart/") {
		file, err := c.store(given, uploadPart{body, upload})
		if err != nil {
			return err
		}
		return c.reply(http.StatusOK, []written{file})
	}
	files := []written{}
	for parts := multipart.NewReader(body, parameters["boundary"]); ; {
		part, err := parts.NextRawPart()
		if err == io.EOF { //nolint:errorlint // as above
			return c.reply(http.StatusOK, files)
		} else if err != nil {
			return malformedUpload(err)
		}
		name, isFile := pathOf(part.Header.Get("Content-Disposition"))
		switch {
		case !isFile:
			return errs.New(errs.Invalid, "each part must be named file")
		case given != "" && len(files) > 0:
			return errs.Field("path", "is for one file, and the upload has more")
		case len(files) == maxUploadedFiles:
			return errs.New(errs.TooLarge, "an upload has %d files at most", maxUploadedFiles)
		}
		file, err := c.store(cmp.Or(given, name), uploadPart{part, upload})
		if files = append(files, file); err != nil {
			return err
		}
	}
}

// In a form as browsers and the SDKs write it, a backslash escapes nothing but, from Python, another.
var (
	formFile    = regexp.MustCompile(`^form-data; name="file"; filename="([^"]*)"$`)
	formEscapes = strings.NewReplacer("%22", `"`, "%0A", "\n", "%0D", "\r")
)

// pathOf keeps the directories, which Part.FileName drops, and undoes the escapes that HTML's forms have.
func pathOf(disposition string) (name string, isFile bool) {
	if match := formFile.FindStringSubmatch(disposition); match != nil {
		return formEscapes.Replace(strings.ReplaceAll(match[1], `\\`, `\`)), true
	}
	kind, parameters, _ := mime.ParseMediaType(disposition)
	return formEscapes.Replace(parameters["filename"]), kind == "form-data" && parameters["name"] == "file"
}

func (c *call) store(given string, content io.Reader) (written, error) {
	if given == "" {
		return written{}, errs.Field("path", "is required")
	}
	metadata, attributes := map[string]string{}, map[string]string{}
	for header := range c.r.Header {
		if key, isMetadata := strings.CutPrefix(header, metadataHeader); isMetadata {
			key = strings.ToLower(key)
			metadata[key], attributes[metadataPrefix+key] = c.r.Header.Get(header), c.r.Header.Get(header)
		}
	}
	place, name := c.locate(given)
	err := c.Control.Upload(c.ctx, place, name, control.UploadOptions{Parents: true, Attributes: attributes}, content)
	if err == nil && !path.IsAbs(name) {
		var home wire.FileInfo
		home, err = c.stat("~")
		name = path.Join(home.Path, name)
	}
	return written{path.Base(name), path.Clean(name), "file", metadata}, err
}
