// Package readme runs the README's examples as they are written.
package readme

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tarn-store/tarn/internal/nodetest"
	"github.com/tarn-store/tarn/internal/testkit"
)

func TestTheExamplesRun(t *testing.T) {
	testkit.Need(t, "curl", "the README stores an object with it")
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	var script strings.Builder
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(readme, -1) {
		script.Write(block[1])
	}
	script.WriteString("kill $(jobs -p); wait\n")

	// Only the ports differ, since the README's may be taken.
	const usual = "127.0.0.1:9000"
	free := map[string]string{}
	text := regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllStringFunc(script.String(), func(address string) string {
		if free[address] == "" {
			free[address] = testkit.FreeAddr(t)
		}
		return free[address]
	})
	path := filepath.Dir(nodetest.Binary(t)) + ":" + os.Getenv("PATH")
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	shell := exec.CommandContext(ctx, testkit.Need(t, "bash", "the README is written for it"), "-e", "-c", text)
	shell.Dir, shell.Env = t.TempDir(), []string{"PATH=" + path, "TARN_LISTEN=" + free[usual], "TARN_ENDPOINT=http://" + free[usual]}
	shell.SysProcAttr, shell.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	out, err := shell.CombinedOutput()
	if err != nil {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // The nodes that it left, if any.
		t.Fatalf("%v\n%s", err, out)
	}
	if !strings.Contains(string(out), "ObjectCreated:Put") || strings.Count(string(out), "meow\n") != 3 {
		t.Errorf("want the event, and the object after the rewind, at the second site and restored:\n%s", out)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range append(pages, "../../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, link := range regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`).FindAllSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), string(link[1]))); err != nil {
				t.Errorf("%s links to %s, which is not there", page, link[1])
			}
		}
	}
}
