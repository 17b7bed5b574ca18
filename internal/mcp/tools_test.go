package mcp

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/hutch-sandbox/hutch/apiv1"
)

func savingTo(file *bytes.Buffer) *output {
	return &output{path: "saved", save: func(data []byte) error {
		_, err := file.Write(data)
		return err
	}}
}

// longText has lines of any length, and characters of every width.
func longText(t *rapid.T) string {
	var text strings.Builder
	for _, piece := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "é", "€", "😀", "\n", "line\n"}), 0, 8).Draw(t, "pieces") {
		text.WriteString(strings.Repeat(piece, rapid.SampledFrom([]int{1, 3, shownBytes / 2, shownBytes, maxReadBytes}).Draw(t, "times")))
	}
	return text.String()
}

var cutNote = regexp.MustCompile(`\[(\d+) of \d+ bytes are left out here\. All of the output is in saved: .* offset (\d+)\]\n`)

func TestOutputIsShownWholeOrSavedWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var file bytes.Buffer
		text, o := longText(t), savingTo(&file)
		for rest := text; rest != ""; {
			n := min(len(rest), rapid.IntRange(500, 3*shownBytes).Draw(t, "written"))
			_, _ = o.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		shown := o.finish().text
		note := cutNote.FindStringSubmatch(shown)
		if len(text) <= 2*shownBytes {
			if shown != text || file.Len() > 0 {
				t.Fatal("short output was changed, or saved")
			}
			return
		} else if note == nil || file.String() != text || !utf8.ValidString(shown) || len(shown) > 2*shownBytes+200 {
			t.Fatalf("of %d bytes, %d are shown and %d saved", len(text), len(shown), file.Len())
		}
		leftOut, _ := strconv.Atoi(note[1])
		offset, _ := strconv.Atoi(note[2])
		if !strings.HasPrefix(shown, text[:offset]) || !strings.HasSuffix(shown, note[0]+text[offset+leftOut:]) {
			t.Fatalf("%s does not describe the gap", note[0])
		}
	})
}

func TestAFloodIsBounded(t *testing.T) {
	var file bytes.Buffer
	saved, unsaved := savingTo(&file), &output{save: func([]byte) error { return errors.New("the disk is full") }}
	for o, want := range map[*output]string{saved: "The first 32 MiB", unsaved: "could not be saved: the disk is full"} {
		for range maxSavedBytes>>16 + 9 {
			if _, err := o.Write(make([]byte, 1<<16)); err != nil || len(o.unsaved) >= saveBytes {
				t.Fatalf("it holds %d bytes: %v", len(o.unsaved), err)
			}
		}
		printLines(o, "the end")
		if shown := o.finish().text; !strings.Contains(shown, want) || !strings.HasSuffix(shown, "the end\n") {
			t.Errorf("got %q, want %q", strings.ReplaceAll(shown, "\x00", ""), want)
		}
	}
	if file.Len() != maxSavedBytes {
		t.Errorf("%d bytes were saved", file.Len())
	}
}

var readOnNote = regexp.MustCompile(`\[the file has \d+ bytes: read on with offset (\d+)\]$`)

func TestThePartsOfAFileAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := longText(t) + "."
		a := readArguments{
			StartLine: rapid.IntRange(1, strings.Count(text, "\n")+1).Draw(t, "line"), MaxLines: rapid.SampledFrom([]int{0, 5000}).Draw(t, "lines"),
		}
		for at := len(strings.Join(strings.SplitAfter(text, "\n")[:a.StartLine-1], "")); ; a.StartLine, a.Offset = 0, int64(at) {
			part, err := readText(bufio.NewReader(strings.NewReader(text[a.Offset:])), a, int64(len(text)))
			end := len(text)
			if note := readOnNote.FindStringSubmatch(part.text); note != nil {
				end, _ = strconv.Atoi(note[1])
			}
			if err != nil || end <= at || end-at > maxReadBytes || !strings.HasPrefix(part.text, text[at:end]) || !utf8.ValidString(part.text) {
				t.Fatalf("from %d to %d: %v", at, end, err)
			} else if at = end; at == len(text) {
				return
			}
		}
	})
}

func TestAnEditIsExactOrRefused(t *testing.T) {
	for _, c := range []struct {
		text string
		edit editArguments
		want string
	}{
		{"a\xffb", editArguments{OldText: "b", NewText: "$1"}, "a\xff$1"},
		{"aaa", editArguments{OldText: "aa"}, "more than once"},
		{"a a", editArguments{OldText: "a", NewText: "aa", ReplaceAll: true}, "aa aa"},
		{"a", editArguments{NewText: "b"}, "old_text is empty"},
		{"a", editArguments{OldText: "b"}, "read that again"},
		{"a\r\nb", editArguments{OldText: "a\nb"}, `lines end in \r\n`},
		{strings.Repeat("a", 1<<20), editArguments{OldText: "a", NewText: strings.Repeat("b", 1<<20), ReplaceAll: true}, "over 4 MiB"},
		{strings.Repeat("a", maxEditBytes) + "b", editArguments{OldText: "b"}, "over 4 MiB"},
	} {
		if got, _, err := c.edit.apply(c.text); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.20q: got %.20q and %v, want %q", c.text, got, err, c.want)
		}
	}
}

func TestOnlyAWholeImageIsRead(t *testing.T) {
	var asPNG, asJPEG, asGIF bytes.Buffer
	picture := image.NewGray(image.Rect(0, 0, 9, 9))
	if err := errors.Join(png.Encode(&asPNG, picture), jpeg.Encode(&asJPEG, picture, nil), gif.Encode(&asGIF, picture, nil)); err != nil {
		t.Fatal(err)
	}
	for _, data := range [][]byte{asPNG.Bytes(), asJPEG.Bytes(), asGIF.Bytes(), []byte("RIFF\x10\x00\x00\x00WEBPVP8L\x04\x00\x00\x00....")} {
		mediaType, _ := imageType(data)
		if whole, err := readImage(bytes.NewReader(data), mediaType); err != nil || len(whole.images) != 1 {
			t.Errorf("%s: %v", mediaType, err)
		} else if _, err := readImage(bytes.NewReader(data[:len(data)-3]), mediaType); err == nil {
			t.Errorf("%s: one without its end was shown", mediaType)
		}
	}
}

func TestOnlyRealImagesAreShownAndNotTooMany(t *testing.T) {
	figure := func(content string) apiv1.CodeResult {
		return apiv1.CodeResult{Data: map[string]any{apiv1.MediaPNG: base64.StdEncoding.EncodeToString([]byte(content)), apiv1.MediaText: "<Figure>"}}
	}
	const whole = "\x89PNG\r\n\x1a\nIEND\xaeB`\x82"
	execution := apiv1.Execution{Stdout: "out", Error: &apiv1.CodeError{Name: "Oops", Value: "why"}}
	execution.Results = []apiv1.CodeResult{figure("not one"), figure(whole[:10]), figure(whole + strings.Repeat(".", maxImageBytes))}
	want := "out\n<Figure>\n<Figure>\n[an image is left out: a call shows 8, of up to 3 MiB each]\n"
	for i := range maxImages {
		execution.Results, want = append(execution.Results, figure(whole)), want+fmt.Sprintf("[image %d]\n", i+1)
	}
	execution.Results, want = append(execution.Results, figure(whole)), want+"[an image is left out: a call shows 8, of up to 3 MiB each]\nOops: why\n"
	if got := presentExecution(execution, &output{}); got.text != want || len(got.images) != maxImages || !got.failed {
		t.Errorf("got %d images, and %s", len(got.images), got.text)
	}
}
