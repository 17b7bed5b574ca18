// Package conventions tests the rules that hold for the whole repository.
package conventions
