package image

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/hutch-sandbox/hutch/internal/document"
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
	data, err := s.records.Read(inputsName(t.Digest))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return s.decodeInputs(t.Digest, data)
}

func (s *Store) decodeInputs(digest string, data []byte) ([]Input, error) {
	if data == nil {
		return nil, nil
	}
	var stored inputsFile
	err := decodeVersioned(s.inputsPath(digest), data, inputsFormat, &stored)
	return stored.Inputs, err
}

func (s *Store) recordInputs(digest string, inputs []Input) error {
	if len(inputs) == 0 {
		return nil
	}
	return s.records.Change(inputsName(digest), func(old []byte) ([]byte, error) {
		known, err := s.decodeInputs(digest, old)
		if err != nil {
			return nil, err
		}
		for _, input := range inputs {
			if !slices.Contains(known, input) {
				known = append(known, input)
			}
		}
		return document.JSON(inputsFile{inputsFormat, known[max(0, len(known)-maxInputs):]})
	})
}

func inputsName(digest string) string { return nameOf("inputs", digest, ".json") }

func (s *Store) inputsPath(digest string) string { return filepath.Join(s.dir, inputsName(digest)) }
