package agent

import (
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/hutch-sandbox/hutch/internal/agent/account"
	"github.com/hutch-sandbox/hutch/internal/wire"
)

const (
	userAttribute = "user."
	// maxAttributeBytes leaves room for the other details.
	maxAttributeBytes = wire.MaxDetailBytes / 2
)

// addDetails gives what it can find out, if the call asks for it.
func (f *fileCall) addDetails(entries []wire.FileInfo) {
	if !f.file.Detailed {
		return
	}
	names, buffer := account.ReadNames(), make([]byte, 2*maxAttributeBytes)
	for i := range entries {
		e := &entries[i]
		e.Details = wire.FileDetails{Owner: names.User(e.UID), Group: names.Group(e.GID), Attributes: attributesOf(e.Path, buffer)}
		if stat := new(unix.Stat_t); f.file.Volume != "" && unix.Lstat(e.Path, stat) == nil {
			e.Details.AccessedUnixNano, e.Details.ChangedUnixNano = stat.Atim.Nano(), stat.Ctim.Nano()
		}
		if e.Type != wire.TypeSymlink {
			continue
		}
		end, _ := filepath.EvalSymlinks(e.Path) // then Stat fails
		if info, err := os.Stat(end); err == nil {
			target := describeFile(end, info)
			e.Details.Target, e.Details.TargetType, e.Details.TargetMode = target.Path, target.Type, target.Mode
		}
	}
}

// attributesOf leaves out those that are not text, and those for which there is no room.
func attributesOf(path string, buffer []byte) map[string]string {
	size, err := unix.Listxattr(path, buffer)
	if err != nil || size == 0 {
		return nil
	}
	attributes, room := map[string]string{}, maxAttributeBytes
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		short, isUsers := strings.CutPrefix(name, userAttribute)
		if !isUsers || !utf8.ValidString(name) {
			continue
		}
		if size, err := unix.Getxattr(path, name, buffer); err == nil && len(name)+size <= room && utf8.Valid(buffer[:size]) {
			attributes[short], room = string(buffer[:size]), room-len(name)-size
		}
	}
	return attributes
}

func setAttributes(path string, attributes map[string]string) error {
	for name, value := range attributes {
		if err := unix.Setxattr(path, userAttribute+name, []byte(value), 0); err != nil {
			return err
		}
	}
	return nil
}
