<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0"
         xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
         xsi:schemaLocation="http://maven.apache.org/POM/4.0.0 https://maven.apache.org/xsd/maven-4.0.0.xsd">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>io.gradwire</groupId>
    <artifactId>gradwire-parent</artifactId>
    <version>0.1.0-SNAPSHOT</version>
  </parent>

  <artifactId>gradwire-integration-tests</artifactId>
  <description>Tests across processes, and the rules of the architecture.</description>

  <properties>
    <unpublished>true</unpublished>
  </properties>

  <dependencies>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-bom</artifactId>
      <version>${project.version}</version>
      <type>pom</type>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-cli</artifactId>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-djl</artifactId>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>io.gradwire</groupId>
      <artifactId>gradwire-spark</artifactId>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>com.tngtech.archunit</groupId>
      <artifactId>archunit</artifactId>
      <version>1.5.1</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.junit.platform</groupId>
      <artifactId>junit-platform-launcher</artifactId>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-failsafe-plugin</artifactId>
        <version>3.5.4</version>
        <configuration>
          <!-- Each of these starts enough processes to fill a small machine. -->
          <forkCount>1</forkCount>
          <environmentVariables>
            <OPT_OUT_TRACKING>true</OPT_OUT_TRACKING>
            <DJL_OFFLINE>true</DJL_OFFLINE>
          </environmentVariables>
          <systemPropertyVariables>
            <junit.jupiter.execution.timeout.default>5m</junit.jupiter.execution.timeout.default>
            <project.root>${maven.multiModuleProjectDirectory}</project.root>
            <!-- For the build of the examples. -->
            <maven.home>${maven.home}</maven.home>
            <maven.settings>${session.request.userSettingsFile.path}</maven.settings>
            <maven.mode>offline=${settings.offline}</maven.mode>
            <maven.repository>${settings.localRepository}</maven.repository>
            <native.platform>${native.platform}</native.platform>
            <pytorch.platform>${pytorch.platform}</pytorch.platform>
          </systemPropertyVariables>
        </configuration>
        <executions>
          <execution>
            <goals>
              <goal>integration-test</goal>
              <goal>verify</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
    </plugins>
  </build>
</project>
