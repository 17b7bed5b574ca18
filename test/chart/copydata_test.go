package chart

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hutch-sandbox/hutch/internal/testhost"
)

func TestANewImageReplacesANodesKernelAndNothingElse(t *testing.T) {
	script, err := os.ReadFile("../../packaging/image/copy-data")
	check(t, err)
	data := t.TempDir()
	write(t, filepath.Join(data, "node.json"), "identity")
	write(t, filepath.Join(data, "kernels/.tmp-copy/vmlinux"), "cut short")
	for _, kernel := range []string{"aa", "aa", "bb"} {
		image := t.TempDir()
		write(t, filepath.Join(image, "data/kernels/current.json"), kernel)
		check(t, os.Chmod(write(t, filepath.Join(image, "data/kernels", kernel, "vmlinux"), kernel), 0o644))
		testhost.Output(t, exec.Command("sh", "-c", `umask 077; sh "$@"`, "sh", write(t, filepath.Join(image, "copy-data"), string(script)), "node", data))
		equal(t, "the files", testhost.Output(t, exec.Command("sh", "-c", `cd "$1"; grep -r . | sort; stat -c %a . kernels/*/vmlinux`, "sh", data)),
			"kernels/"+kernel+"/vmlinux:"+kernel+"\nkernels/current.json:"+kernel+"\nnode.json:identity\n700\n644")
	}
}
