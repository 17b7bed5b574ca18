package client

import (
	"bytes"
	"encoding/json"
	"errors"
)

// encode refuses a string that is not UTF-8, whose bytes JSON would silently replace.
func encode(body any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(body); err != nil {
		return nil, err
	}
	// The encoder writes this escape only for such bytes: a real U+FFFD stands for itself.
	if bytes.Contains(bytes.ReplaceAll(text.Bytes(), []byte(`\\`), nil), []byte(`\ufffd`)) {
		return nil, errors.New("the request has text that is not UTF-8, such as an argument or a variable")
	}
	return text.Bytes(), nil
}
