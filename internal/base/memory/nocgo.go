//go:build !cgo

package memory

const cacheInC = false
