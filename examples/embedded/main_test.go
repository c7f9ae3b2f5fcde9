package main

import (
	"strings"
	"testing"
)

func TestItHearsOfEachObject(t *testing.T) {
	var out strings.Builder
	if err := run(t.TempDir(), &out); err != nil {
		t.Fatal(err)
	}
	if want := "heard of notes/one\nheard of notes/two\nheard of notes/three\n"; out.String() != want {
		t.Fatalf("printed %q", out.String())
	}
}
