// Package backup writes a folder as one checked stream, and makes a data folder of such a stream.
//
// The stream is the line "hutch backup FORMAT", and then frames: a kind in one byte, a length in four, big-endian, and a payload.
//
//	manifest  checksum  { entry  data...  checksum }  end  checksum
//
// A checksum is the SHA-256 of every byte before its payload. There are only folders, files and hard links, so nothing in a
// stream can lead out of the folder. tar would not do: Go's neither writes holes nor skips them.
package backup

import (
	"io/fs"
	"time"

	"github.com/hutch-sandbox/hutch/internal/image"
	"github.com/hutch-sandbox/hutch/internal/kernel"
	"github.com/hutch-sandbox/hutch/internal/runtime"
	"github.com/hutch-sandbox/hutch/internal/store"
	"github.com/hutch-sandbox/hutch/internal/version"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	format = 1
	magic  = "hutch backup "

	frameManifest = 'M' // a Manifest, in JSON
	frameEntry    = 'E' // an entry, in JSON
	frameData     = 'D' // an offset in eight bytes, big-endian, and up to maxBlockBytes from there, in zstd
	frameChecksum = 'C'
	frameEnd      = 'Z'

	frameHeadBytes = 5
	offsetBytes    = 8
	maxBlockBytes  = 1 << 20
	maxFrameBytes  = 16 << 20
)

// Formats has the version of each stored format that this hutch writes, which is the newest that it reads.
func Formats() map[string]int {
	return map[string]int{
		"backup": format, "database": store.Format(), "machine": runtime.Format, "template": image.Format, "kernel": kernel.Format, "agent": wire.Version,
	}
}

// Manifest describes a backup. The JSON is a stored format.
type Manifest struct {
	TakenAt time.Time      `json:"taken_at"`
	MadeBy  version.Build  `json:"made_by"`
	Formats map[string]int `json:"formats"`

	Sandboxes int `json:"sandboxes"`
	Snapshots int `json:"snapshots"`
	Volumes   int `json:"volumes"`
	// Live are the sandboxes that were in memory, and that a restore leaves suspended.
	Live []string `json:"live,omitempty"`
	// Missing are those that have a record and no files, and why.
	Missing map[string]string `json:"missing,omitempty"`
	// SecretsKey is where the server had that, if not in its data folder. The backup then lacks it.
	SecretsKey string `json:"secrets_key,omitempty"`
}

// entry is a folder, a further name of an earlier file, or a file whose data follow. The JSON is a stored format.
type entry struct {
	Path     string      `json:"path"`
	Folder   bool        `json:"folder,omitempty"`
	LinkTo   string      `json:"link_to,omitempty"`
	Mode     fs.FileMode `json:"mode,omitempty"`
	Bytes    int64       `json:"bytes,omitempty"`
	Modified time.Time   `json:"modified,omitzero"`
}
