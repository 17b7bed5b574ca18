package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"strings"
)

// modinfo is what a module says of itself. All names in it are normalized.
type modinfo struct {
	release string
	depends []string
	before  []string // soft dependencies, which may be aliases
	after   []string
	aliases []string
}

func readModinfo(module []byte) (modinfo, error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil {
		return modinfo{}, err
	}
	section := file.Section(".modinfo")
	if section == nil {
		return modinfo{}, errors.New("it has no .modinfo section")
	}
	text, err := readBounded(section.Open())
	if err != nil {
		return modinfo{}, err
	}
	return parseModinfo(string(text)), nil
}

// parseModinfo reads key=value entries that each end in NUL.
func parseModinfo(text string) modinfo {
	var info modinfo
	for entry := range strings.SplitSeq(text, "\x00") {
		switch key, value, _ := strings.Cut(entry, "="); key {
		case "vermagic":
			info.release, _, _ = strings.Cut(value, " ")
		case "depends":
			info.depends = append(info.depends, strings.Fields(normalize(strings.ReplaceAll(value, ",", " ")))...)
		case "alias":
			info.aliases = append(info.aliases, normalize(value))
		case "softdep":
			info.addSoftDependencies(value)
		}
	}
	return info
}

// addSoftDependencies reads "pre: a b post: c". Like modprobe, it ignores names that precede both markers.
func (info *modinfo) addSoftDependencies(value string) {
	var list *[]string
	for word := range strings.FieldsSeq(value) {
		switch {
		case word == "pre:":
			list = &info.before
		case word == "post:":
			list = &info.after
		case list != nil:
			*list = append(*list, normalize(word))
		}
	}
}

// normalize spells a name as the kernel does, which does not tell "-" from "_".
func normalize(name string) string { return strings.ReplaceAll(name, "-", "_") }
