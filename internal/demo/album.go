package demo

import (
	"fmt"

	"golang.org/x/sync/errgroup"
)

// album is the content of objects, by key.
type album map[string][]byte

// pictures draws the photos with numbers in [from, to), each in its own colours.
func pictures(from, to int) album {
	const lake = `<svg xmlns="http://www.w3.org/2000/svg" width="480" height="300"><rect width="480" height="300" fill="hsl(%[1]d 70%% 85%%)"/>` +
		`<path d="M0 200 %[2]d 50 270 150 350 90 480 200z" fill="hsl(%[1]d 25%% 35%%)"/><rect y="200" width="480" height="100" fill="hsl(%[1]d 55%% 55%%)"/></svg>`
	seasons := [...]string{"spring", "summer", "autumn", "winter"}
	a := album{}
	for i := from; i < to; i++ {
		a[fmt.Sprintf("%s/lake-%02d.svg", seasons[i%len(seasons)], i+1)] = fmt.Appendf(nil, lake, i*37%360, 90+2*i)
	}
	return a
}

// each calls f for every object, several at a time.
func (a album) each(f func(key string, content []byte) error) error {
	var calls errgroup.Group
	calls.SetLimit(parallel)
	for key, content := range a {
		calls.Go(func() error { return f(key, content) })
	}
	return calls.Wait()
}
