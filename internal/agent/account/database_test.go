package account

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestALookupSeesEveryChange(t *testing.T) {
	dir := t.TempDir()
	d := &database{passwdPath: filepath.Join(dir, "passwd"), groupPath: filepath.Join(dir, "group")}
	later := time.Now().Add(time.Hour)
	for _, step := range []struct {
		name, path, content, spec string
		now                       time.Time
		groups                    []uint32
	}{
		{"a new file", d.passwdPath, "ann:x:1:1::/:\n", "ann", time.Now(), []uint32{1}},
		{"the same size at once", d.passwdPath, "ann:x:1:2::/:\n", "ann", later, []uint32{2}},
		{"no change", "", "", "ann", later, []uint32{2}},
		{"a file that was missing", d.groupPath, "staff:x:7:ann\n", "ann", later, []uint32{2, 7}},
		{"a settled file", d.passwdPath, "ann:x:1:33::/:\n", "ann", later, []uint32{33, 7}},
		{"another question", "", "", "ann:staff", later, []uint32{7}},
	} {
		if step.path != "" {
			if err := os.WriteFile(step.path, []byte(step.content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := d.lookup(step.spec, step.now); err != nil || !slices.Equal(got.Groups, step.groups) {
			t.Errorf("%s gave %+v, %v; want the groups %v", step.name, got, err, step.groups)
		}
	}
}
