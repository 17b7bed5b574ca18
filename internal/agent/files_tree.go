package agent

import (
	"bufio"
	"errors"
	"os"

	"github.com/hutch-sandbox/hutch/internal/tree"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

func putTree(f *fileCall) (*wire.Reply, error) {
	if err := os.MkdirAll(f.path, newDirectoryMode); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(f.path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	archive, err := f.receive()
	if err != nil {
		return nil, err
	}
	made, err := tree.Unpack(root, archive, tree.Options{ExactModes: true})
	if errors.Is(err, tree.ErrBadArchive) {
		return nil, fail(wire.ReasonBadArchive, "%v", err)
	}
	return &wire.Reply{Files: &wire.FilesReply{Bytes: made.Bytes, Entries: made.Entries, Skipped: made.Skipped}}, err
}

func getTree(f *fileCall) (*wire.Reply, error) {
	ctx := f.hostPresent()
	// Once the archive has begun, a client can be told only that it failed, and not why.
	size, err := tree.Measure(ctx, f.path)
	if err != nil {
		return nil, err
	}
	err = f.send(&wire.FilesReply{Bytes: size}, func(out *bufio.Writer) error { return tree.Pack(ctx, out, f.path) })
	if errors.Is(err, tree.ErrChanged) {
		return nil, fail(wire.ReasonFileChanged, "%v", err)
	}
	return nil, err
}
