package node

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestEvictionTakesTheReplacedAndTheLeastUsed(t *testing.T) {
	c := newBootCache(t.TempDir(), nil, slog.Default())
	defer c.close()
	want := []string{stagingPrefix + "building", "same-new"}
	for i := range maxBootSnapshots - 1 {
		want = append(want, fmt.Sprintf("used%02d-parts", i))
	}
	for age, name := range slices.Concat([]string{"same-old"}, want, []string{"unused-parts"}) {
		path, used := filepath.Join(c.dir, name), time.Now().Add(-time.Duration(age)*time.Hour)
		if os.Mkdir(path, 0o700) != nil || os.Chtimes(path, used, used) != nil {
			t.Fatal("cannot make", path)
		}
	}
	err := c.evict("same-new")
	entries, _ := os.ReadDir(c.dir)
	if err != nil || !slices.EqualFunc(entries, want, func(e os.DirEntry, name string) bool { return e.Name() == name }) {
		t.Errorf("left %v, %v", entries, err)
	}
}
