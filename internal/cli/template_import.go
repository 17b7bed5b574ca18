package cli

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/hutch-sandbox/hutch/apiv1"
	"github.com/hutch-sandbox/hutch/client"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/oci"
)

// looksLikeFile keeps a mistyped path from being sent to a registry.
var looksLikeFile = regexp.MustCompile(`^[./~]|/$|\.(tar|tgz|txz|gz|xz|zst)$`)

type importFlags struct {
	// defaultRegistry is the server's, for which credentials are looked up.
	defaultRegistry string
	startup         func() apiv1.TemplateStartup
	image           string
	requirePinned   bool
}

// addStartupFlags returns what reads them.
func addStartupFlags(flags *pflag.FlagSet) func() apiv1.TemplateStartup {
	var readyTimeout time.Duration
	start := flags.String("start", "", "a command to run at boot and keep running: a line for /bin/sh, or a JSON array")
	ready := flags.String("ready", "", "a command that succeeds once the template is ready: a line for /bin/sh, or a JSON array")
	flags.Var(duration{&readyTimeout}, "ready-timeout", "how long --ready may take to succeed; by default 1m")
	return func() apiv1.TemplateStartup {
		return apiv1.TemplateStartup{Start: commandLine(*start), Ready: commandLine(*ready), ReadyTimeout: apiv1.Duration(readyTimeout)}
	}
}

func printDigests(t apiv1.Template) error {
	var digests []string
	for _, variant := range t.Variants {
		digests = append(digests, variant.ContentHash)
	}
	return printLines(digests...)
}

func templateImportCommand(g *globals) *cobra.Command {
	command := &cobra.Command{
		Use:   "import NAME[:TAG] SOURCE",
		Short: "Make a template from an image, and print its digest",
		Long: "Make a template from an image, and print its digest.\n\n" +
			"SOURCE is a registry's reference, an OCI layout (a folder or a tar), an archive of `docker save`, or a tar of a\n" +
			"root file system. A tar may be compressed, and - reads one from standard input.",
		Args: takes(2, 2),
		Example: examples(
			`hutch template import py registry.example/python:3.13`,
			`hutch template import app:v2 ./app.tar.gz`,
		),
	}
	flags := command.Flags()
	f := importFlags{startup: addStartupFlags(flags)}
	flags.StringVar(&f.image, "image", "", "which image to take from an archive or a layout that has several")
	flags.BoolVar(&f.requirePinned, "require-pinned", false, "refuse a registry's reference that names no digest")
	asSettings(flags, "require-pinned")
	return reporting(g, command, func(ctx context.Context, api *client.Client, args []string) (apiv1.Template, error) {
		f.defaultRegistry, _ = g.file.Values["default_registry"].(string)
		return f.run(ctx, api, args[0], args[1])
	}, printDigests)
}

func (f importFlags) run(ctx context.Context, api *client.Client, name, source string) (apiv1.Template, error) {
	startup := f.startup()
	if source == "-" || fsutil.Exists(source) || looksLikeFile.MatchString(source) {
		archive, err := openArchive(source)
		if err != nil {
			return apiv1.Template{}, err
		}
		defer archive.Close()
		hint("uploading " + source)
		label := strings.ToValidUTF8(filepath.Base(source), "?")
		return api.UploadTemplate(ctx, name, archive, apiv1.UploadTemplateOptions{Source: label, Image: f.image, TemplateStartup: startup})
	}
	if f.image != "" {
		return apiv1.Template{}, fmt.Errorf("--image is for an archive or a layout, and there is no file %s", source)
	}
	reference, credentials, err := oci.FindCredentials(ctx, source, cmp.Or(os.Getenv("HUTCH_DEFAULT_REGISTRY"), f.defaultRegistry))
	if err != nil {
		return apiv1.Template{}, err
	}
	hint("pulling " + source)
	return api.ImportTemplate(ctx, name, apiv1.ImportTemplateRequest{
		Image: reference, Credentials: (*apiv1.RegistryCredentials)(credentials), RequirePinned: f.requirePinned, TemplateStartup: startup,
	})
}

// commandLine reads a command as a Dockerfile's CMD is read.
func commandLine(text string) (argv []string) {
	if text == "" || strings.HasPrefix(text, "[") && json.Unmarshal([]byte(text), &argv) == nil {
		return argv
	}
	return []string{"/bin/sh", "-c", text}
}

func openArchive(path string) (io.ReadCloser, error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), nil
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", path, errors.Unwrap(err))
	case !info.IsDir():
		return os.Open(path)
	case !fsutil.Exists(filepath.Join(path, "oci-layout")):
		return nil, fmt.Errorf("the folder %s is not an OCI layout: for a root file system, give a tar (`tar -C %[1]s -c .`); "+
			"for an image in a registry, name its host", path)
	}
	r, w := io.Pipe()
	go func() { _ = w.CloseWithError(packLayout(w, os.DirFS(path))) }()
	return r, nil
}

// packLayout sends only what belongs to a layout, and no times or owners, so that one layout is always the same archive.
func packLayout(w io.Writer, layout fs.FS) error {
	blobs, err := fs.Glob(layout, "blobs/sha256/*")
	if err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	for _, name := range append([]string{"oci-layout", "index.json"}, blobs...) {
		if err := packLayoutFile(archive, layout, name); err != nil {
			return fmt.Errorf("read the layout: %w", err)
		}
	}
	return archive.Close()
}

func packLayoutFile(archive *tar.Writer, layout fs.FS, name string) error {
	info, err := fs.Stat(layout, name)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := layout.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: info.Size()}); err != nil {
		return err
	}
	_, err = io.Copy(archive, file)
	return err
}
