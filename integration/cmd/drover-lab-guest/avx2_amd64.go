package main

// executeAVX2 does not ask CPUID first, like a program that asked before its VM was moved.
func executeAVX2()
