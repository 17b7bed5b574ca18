package runtime

import (
	"cmp"
	"path/filepath"

	"github.com/hutch-sandbox/hutch/internal/jail"
)

// Cell returns the user and the cgroup of the live machine in dir, or jail.ErrEmpty.
func Cell(dir string) (*jail.Cell, error) {
	cell, err := jail.Find(filepath.Join(dir, RunFolder))
	if cell == nil {
		return nil, cmp.Or(err, jail.ErrEmpty)
	}
	return cell, nil
}

// Flaws lists what is amiss with how the host confines the live machine in dir. Any process of root's may ask, not only the owner.
func Flaws(dir string) ([]jail.Flaw, error) {
	cell, err := Cell(dir)
	if err != nil {
		return nil, err
	}
	volumes, err := ReadVolumes(dir)
	if err != nil {
		return nil, err
	}
	own := []string{dir}
	for _, volume := range volumes {
		own = append(own, filepath.Join(dir, volume.Image))
	}
	return cell.Inspect(own...)
}
