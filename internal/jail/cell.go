package jail

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/hutch-sandbox/hutch/internal/cgroup"
	"github.com/hutch-sandbox/hutch/internal/errs"
	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

const (
	recordFile = "cell.json"
	// claimsFolder is the whole host's. It has a link for each user in use, which names the cell's cgroup. A lock would not do:
	// the server may die before the VMM, and the VMM could drop it.
	claimsFolder = "/run/hutch-users"
)

// Limits are those of a cell.
type Limits struct {
	cgroup.Limits
	// OpenFiles and FileBytes are for each process.
	OpenFiles uint64 `json:"open_files"`
	FileBytes uint64 `json:"file_bytes"`
}

// Cell is a user and a cgroup, and what Inspect is to find in them.
type Cell struct {
	User   int          `json:"user"`
	Group  cgroup.Group `json:"cgroup"`
	Limits Limits       `json:"limits"`
	// RaisedBytes is the limit on memory where WithMemory has left it higher.
	RaisedBytes int64 `json:"raised_bytes,omitempty"`
	// Filters counts the seccomp filters that are not the runtime's own.
	Filters int `json:"filters"`
	// VMM is set once Start has succeeded.
	VMM *Inmate `json:"vmm,omitempty"`
	// Served is set by Serve.
	Served map[string]Served `json:"served,omitempty"`

	folder string
}

// Reserve makes a cell, and records it in a folder that only root can reach. Clear undoes it, also if it fails. The zero
// Users means DefaultUsers.
func Reserve(folder string, users Users, limits Limits) (*Cell, error) {
	group, err := cgroup.New()
	if err != nil {
		return nil, err
	}
	c := &Cell{Group: group, Limits: limits, Filters: ownFilters(), folder: folder}
	if err := c.claimUser(cmp.Or(users, DefaultUsers)); err != nil {
		return nil, err
	}
	if err := group.Create(limits.Limits); err != nil {
		return nil, fmt.Errorf("make the sandbox's cgroup: %w", err)
	}
	return c, nil
}

// claimUser starts at random, so that an ID is seldom used again soon.
func (c *Cell) claimUser(users Users) error {
	if err := os.MkdirAll(claimsFolder, 0o700); err != nil {
		return err
	}
	count := users.Last - users.First + 1
	for start, i := rand.N(count), 0; i < count; i++ {
		if c.User = users.First + (start+i)%count; fsutil.Exists(c.claimPath()) {
			continue
		}
		if err := c.record(); err != nil {
			return err
		}
		if err := os.Symlink(c.Group[0], c.claimPath()); !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return errs.New(errs.Exhausted, "each of the users %s runs a sandbox: end one, or widen --jail-users", users).With("reason", "no_free_user")
}

func (c *Cell) claimPath() string { return filepath.Join(claimsFolder, strconv.Itoa(c.User)) }

func (c *Cell) holdsClaim() bool {
	holder, _ := os.Readlink(c.claimPath()) // it may never have been made
	return holder == c.Group[0]
}

// record appends, so that a kill cannot lose the earlier lines, and does not sync, since no cell outlasts the host's kernel.
func (c *Cell) record() error {
	file, err := os.OpenFile(filepath.Join(c.folder, recordFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(c), file.Close())
}

// Find returns the cell that is recorded in a folder, or nil.
func Find(folder string) (last *Cell, err error) {
	file, err := os.Open(filepath.Join(folder, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	for lines := json.NewDecoder(file); ; {
		c := &Cell{folder: folder}
		if whole := lines.Decode(c) == nil && c.Group.Valid(); !whole {
			return last, nil
		}
		last = c
	}
}

// Clear ends the processes of any cell that is recorded in a folder, frees it, and removes the folder.
func Clear(folder string) error {
	c, err := Find(folder)
	if c != nil {
		if err = c.Group.Destroy(); err == nil && c.holdsClaim() {
			err = os.Remove(c.claimPath())
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(folder)
}

// Moved tells the cell where its folder now is.
func (c *Cell) Moved(folder string) { c.folder = folder }

// Remains names what the host still has of the cell, which after Clear is nothing.
func (c *Cell) Remains() (left []string) {
	if c.holdsClaim() {
		left = append(left, c.claimPath())
	}
	// A cgroup that is gone has no process.
	return append(left, slices.DeleteFunc(slices.Clone(c.Group), func(folder string) bool { return !fsutil.Exists(folder) })...)
}

// WithMemory runs fn under a higher limit. The limit that follows is the cell's own, or what it then holds and spareBytes.
func (c *Cell) WithMemory(bytes, spareBytes int64, fn func() error) error {
	if err := c.Group.LimitMemory(bytes); err != nil {
		return err
	}
	err := fn()
	after := min(max(c.Limits.MemoryBytes, c.Group.PrivateBytes()+spareBytes), bytes)
	if after > max(c.Limits.MemoryBytes, c.RaisedBytes) {
		c.RaisedBytes = after
		err = cmp.Or(err, c.record())
	}
	return cmp.Or(err, c.Group.LimitMemory(after))
}
