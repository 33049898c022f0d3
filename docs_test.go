package caddysessions_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// textFiles returns the contents of the repository's files whose name fits.
func textFiles(t *testing.T, name string) map[string]string {
	files := make(map[string]string)
	err := filepath.WalkDir(".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.Name() == ".git" {
			return filepath.SkipDir
		}
		if ok, _ := filepath.Match(name, d.Name()); ok && !d.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("no %s: %v", name, err)
	}
	return files
}

func TestEveryExampleConfigIsValid(t *testing.T) {
	t.Setenv("SESSION_SECRET", "a-secret-for-the-examples")
	t.Setenv("REDIS_PASSWORD", "a-password")
	t.Setenv("SENTINEL_PASSWORD", "a-password")
	check := func(file, format, text string) {
		config, err := []byte(text), error(nil)
		if format == "caddyfile" {
			config, err = adaptCaddyfile(text)
		}
		if err == nil {
			err = validateJSON(config)
		}
		if err != nil {
			t.Errorf("%s: %v\n%s", file, err, text)
		}
	}
	for file, text := range textFiles(t, "*Caddyfile*") {
		check(file, "caddyfile", text)
	}
	for file, text := range textFiles(t, "*.md") {
		for _, block := range regexp.MustCompile("(?s)```(caddyfile|json)\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if block[1] == "caddyfile" || strings.Contains(block[2], `"apps"`) {
				check(file, block[1], block[2])
			}
		}
	}
}

func TestTheDocsNameOnlyWhatExists(t *testing.T) {
	var tests strings.Builder
	for _, text := range textFiles(t, "*_test.go") {
		tests.WriteString(text)
	}
	for file, text := range textFiles(t, "*.md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[#)]`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(file), link[1])); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
		for _, name := range regexp.MustCompile("`(Test\\w+)`").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+name[1]+"(") {
				t.Errorf("%s: there is no %s", file, name[1])
			}
		}
	}
}
