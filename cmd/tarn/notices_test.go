package main

import (
	"os"
	"os/exec"
	"regexp"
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

// No container engine is at hand, so this reads the recipe rather than an image.
func TestTheContainerImageHasTheNotices(t *testing.T) {
	t.Parallel()
	recipe, err := os.ReadFile("../../Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	build, image, _ := strings.Cut(string(recipe), "\nFROM scratch\n")
	if !strings.Contains(build, "packaging/notices >/out/THIRD_PARTY_NOTICES") {
		t.Error("the build stage does not write the notices")
	}
	if !regexp.MustCompile(`(?m)^COPY --from=build /src/LICENSE /out/THIRD_PARTY_NOTICES `).MatchString(image) {
		t.Error("the image does not get the licence and the notices")
	}
}
