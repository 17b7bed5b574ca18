package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	inputsFormat = 1
	maxInputs    = 1024
)

// The kinds of Input.
const (
	InputImage       = "image"        // an image's manifest, or the index that lists it
	InputImageConfig = "image_config" // an image's settings, whose digest Docker calls the image's ID
	InputArchive     = "archive"      // an uploaded file
	InputTemplate    = "template"     // a build's base
	InputDockerfile  = "dockerfile"
	InputContext     = "context" // files that a build copied
)

// Input is one thing that a template was made from.
//
// Inputs are no part of a template's digest, so an image has one digest whichever registry or archive it came from.
type Input struct {
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"` // as the user wrote it
	Digest string `json:"digest"`
}

type inputsFile struct {
	Format int     `json:"format"`
	Inputs []Input `json:"inputs"`
}

// Inputs returns what a template was made from, each time that it was made.
func (s *Store) Inputs(t Template) ([]Input, error) {
	file := s.inputsPath(t.Digest)
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var stored inputsFile
	err = decodeVersioned(file, data, inputsFormat, &stored)
	return stored.Inputs, err
}

func (s *Store) recordInputs(digest string, inputs []Input) error {
	if len(inputs) == 0 {
		return nil
	}
	unlock, err := s.lock(context.Background(), "inputs")
	if err != nil {
		return err
	}
	defer unlock()
	known, err := s.Inputs(Template{Digest: digest})
	if err != nil {
		return err
	}
	for _, input := range inputs {
		if !slices.Contains(known, input) {
			known = append(known, input)
		}
	}
	if err := makeParent(s.inputsPath(digest)); err != nil {
		return err
	}
	return fsutil.WriteJSON(s.inputsPath(digest), inputsFile{inputsFormat, known[max(0, len(known)-maxInputs):]})
}

func (s *Store) inputsPath(digest string) string { return s.pathOf("inputs", digest, ".json") }
