// Image writes hutch's container image to standard output, with no container engine. `make image` runs it, as root.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/hutch-sandbox/hutch/internal/datadir"
	"github.com/hutch-sandbox/hutch/internal/setup"
)

var (
	dataFolder = flag.String("data", "", "a data folder that `hutch setup` has prepared")
	files      = flag.String("files", "", "a folder to lay over the root")
	reference  = flag.String("name", "", "the image's REPOSITORY:TAG")
	ownRoot    = flag.String("root", "", "a tar of the root file system; by default one is built from this host's apt sources")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *dataFolder == "" || *files == "" {
		log.Fatal("image: give -data, -files and -name")
	}
	if err := run(); err != nil {
		log.Fatal("image: ", err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	tag, err := name.NewTag(*reference, name.StrictValidation)
	if err != nil {
		return err
	}
	data, err := datadir.At(*dataFolder)
	if err != nil {
		return err
	}
	// Within the data folder, since hard links stay within a file system.
	work, err := os.MkdirTemp(string(data), ".image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work) //nolint:errcheck // the image is whole without that
	prepared, root := filepath.Join(work, "prepared"), *ownRoot
	if err := stageData(ctx, data, prepared); err != nil {
		return err
	}
	if root == "" {
		root = filepath.Join(work, "root.tar")
		if err := setup.ContainerRoot(ctx, setup.Options{Data: data, Progress: os.Stderr}, root); err != nil {
			return err
		}
	}
	image, err := assemble(work, root, prepared, *files)
	if err != nil {
		return err
	}
	return writeArchive(os.Stdout, filepath.Join(work, "layout"), tag, image)
}
