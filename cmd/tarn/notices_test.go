package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestEveryDependencyHasItsNotice(t *testing.T) {
	t.Parallel()
	var problems strings.Builder
	cmd := exec.CommandContext(t.Context(), "../../packaging/notices")
	cmd.Stderr = &problems
	notices, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &problems)
	}
	for _, want := range []string{"== Go ==", "== github.com/spf13/cobra@", "Apache License", "/NOTICE"} {
		if !strings.Contains(string(notices), want) {
			t.Errorf("the notices lack %q", want)
		}
	}
}
