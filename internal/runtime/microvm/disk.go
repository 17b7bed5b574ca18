package microvm

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"syscall"

	"github.com/hutch-sandbox/hutch/internal/fsutil"
)

// diskFeatures is spelled out because a newer mkfs turns on features that an older guest kernel cannot mount.
// sparse_super2 and flex_bg keep the blocks in use few and close, which is what a clone costs.
const diskFeatures = "none,has_journal,extent,huge_file,large_file,flex_bg,dir_nlink,dir_index,extra_isize,ext_attr," +
	"filetype,sparse_super,sparse_super2,uninit_bg"

func createDisk(ctx context.Context, path string, sizeMiB int, moreArgs ...string) error {
	mkfs, err := FindMkfs()
	if err != nil {
		return err
	}
	if err := fsutil.CreateSparse(path, int64(sizeMiB)<<20); err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, mkfs, append(moreArgs, "-q", "-F", "-b", "4096", "-I", "256", "-i", "8192", "-m", "0",
		"-G", "1024", "-O", diskFeatures, "-E", "lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0,nodiscard",
		path)...).CombinedOutput()
	if bytes.Contains(output, []byte("No space left")) {
		err = syscall.ENOSPC
	}
	if err != nil {
		return fmt.Errorf("mkfs.ext4: %w: %s", err, Printable(string(output)))
	}
	return nil
}
