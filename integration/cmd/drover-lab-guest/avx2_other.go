//go:build !amd64

package main

// executeAVX2 exists here so that the module builds everywhere. The lab itself needs x86-64.
func executeAVX2() { panic("AVX2 is an extension of x86-64") }
