package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// maxFileBytes bounds any file that a setting names.
const maxFileBytes = 1 << 20

const byteOrderMark = '\uFEFF'

// ReadText returns a small text file as clean UTF-8 with plain line feeds,
// however it was saved: with a byte-order mark, with CRLF, or in UTF-16.
func ReadText(name string) (string, error) {
	f, err := os.Open(name)
	if err != nil {
		return "", err
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if err = errors.Join(err, f.Close()); err != nil {
		return "", err
	}
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("%s is over 1 MiB, too large to be the right file", name)
	}
	text, err := decodeText(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return text, nil
}

// ReadValue is ReadText for a file that holds one value, such as a secret or a
// policy. It drops the space around the value, and refuses an empty file.
func ReadValue(name string) (string, error) {
	text, err := ReadText(name)
	if text = trim(text); err == nil && text == "" {
		err = fmt.Errorf("%s is empty", name)
	}
	return text, err
}

func decodeText(data []byte) (string, error) {
	text := string(data)
	switch {
	case bytes.HasPrefix(data, []byte{0xFF, 0xFE}):
		text = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xFE, 0xFF}):
		text = fromUTF16(data, binary.BigEndian)
	}
	text = strings.TrimLeft(text, string(byteOrderMark))
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("line %d is not UTF-8: save the file in that encoding", i+1)
		}
	}
	return text, nil
}

func fromUTF16(data []byte, order binary.ByteOrder) string {
	codes := make([]uint16, len(data)/2)
	for i := range codes {
		codes[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(codes))
}

func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == byteOrderMark })
}
