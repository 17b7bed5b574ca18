package build

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
	"github.com/hutch-sandbox/hutch/internal/image"
)

const (
	// cacheFormat is in every key. Raise it when the same step should give another layer.
	cacheFormat = 2
	// keepUnused is for the cache's own small files. The store collects the layers by its own rules.
	keepUnused = 30 * 24 * time.Hour
)

// cached adds the layer that a step with these inputs made on the same layers before, or else the one that work returns.
func (s *stage) cached(inputs any, work func() (layer, error)) error {
	key, err := json.Marshal([]any{cacheFormat, digests(s.layers), inputs})
	if err != nil {
		return err
	}
	file := filepath.Join(s.cacheDir(), fmt.Sprintf("%x.json", sha256.Sum256(key)))
	var made layer
	// An entry that is damaged, or whose layer has been collected, is a miss.
	if !s.request.NoCache && fsutil.ReadJSON(file, &made) == nil && (made.Digest == "" || s.Store.KeepLayer(made.Digest)) {
		_ = os.Chtimes(file, time.Now(), time.Now())
		s.report(Event{Kind: EventCached})
	} else if made, err = work(); err != nil {
		return err
	} else if err := fsutil.WriteJSON(file, made); err != nil {
		return fmt.Errorf("record the step in the cache: %w", err)
	}
	if made.Digest != "" {
		s.layers = append(s.layers, made)
	}
	if len(s.layers) > image.MaxLayers {
		return errs.New(errs.TooLarge, "the stage has over %d layers, with its base's: merge some steps", image.MaxLayers)
	}
	return nil
}

func (h Host) cacheDir() string { return filepath.Join(h.Dir, "cache") }

// pruneCache may fail, or race with another build, at the cost of a miss or of a few bytes.
func (h Host) pruneCache() {
	entries, _ := os.ReadDir(h.cacheDir())
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > keepUnused {
			_ = os.Remove(filepath.Join(h.cacheDir(), entry.Name()))
		}
	}
}
