package handlers

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

//go:embed presets.json
var presetsJSON []byte

// A preset is what the `app` line stands for.
type preset struct {
	User   *Source  `json:"user"`
	Hide   []string `json:"hide"`
	Mirror []string `json:"mirror"`
	Pass   []string `json:"pass"`

	// Nobody is logged in without one of the Marker cookies. Its Path, less
	// this ending, is the prefix that the app is served under.
	Marker struct {
		Names []string `json:"names"`
		Path  string   `json:"path"`
	} `json:"marker"`
	// Remember is a cookie that logs the user in again, though the user page
	// does not take it. While it is in the jar, the session keeps its name.
	Remember string `json:"remember"`
}

// findPreset returns an empty preset for an empty name.
func findPreset(name string) (*preset, error) {
	if name == "" {
		return new(preset), nil
	}
	var presets map[string]*preset
	if err := json.Unmarshal(presetsJSON, &presets); err != nil {
		return nil, err
	}
	if p := presets[strings.ToLower(strings.TrimSpace(name))]; p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("no preset for the app %q; choose from %s, or write a `user` line",
		name, strings.Join(slices.Sorted(maps.Keys(presets)), ", "))
}
