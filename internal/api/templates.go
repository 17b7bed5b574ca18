package api

var templateRoutes []route
